"""Lists the items of a sequence or a mapping of any class, and gives up on one that has no end.

A hand-written container can make its items as it is asked for them. Its iteration may then never
stop, or each item may be a new container, as each character of a text is a text.
"""

from __future__ import annotations

import itertools
import types
from collections import UserString, deque
from collections.abc import Callable, ItemsView, Iterable, Mapping, Sequence, ValuesView
from typing import Any

MOST_ITEMS = 10_000_000
"""A container that says it has more items than this is not listed."""
_MOST_WITHOUT_A_LENGTH = 100_000
_DEEPEST = 100

TEXT = (str, bytes, bytearray, memoryview, UserString)
CONTAINERS = (Mapping, Sequence, ValuesView, ItemsView)

Listing = tuple[Sequence[Any], list[Any]]
"""A mapping's keys or a sequence's indices, and the items."""


def list_items(container: Any, stored: Callable[[Any], Iterable[Any]]) -> Listing | None:
    """Returns the container's keys and items, or `None` if there is no end to them.

    `stored` lists what a container keeps in its attributes. Only other items can be newly made.
    """
    if not _may_make_items(type(container)):
        return _one_level(container)
    kept = {id(part): part for part in stored(container)}
    listing = _one_level(container)
    if listing is None or _nests_without_end(listing[1], kept):
        return stored_items(container)
    return listing


def stored_items(container: Any) -> Listing | None:
    """Lists a subclass of a built-in container without calling its methods. Others give `None`."""
    cls = type(container)
    if issubclass(cls, dict):
        return list(dict.keys(container)), list(dict.values(container))
    base: Any = next((each for each in (list, tuple, deque) if issubclass(cls, each)), None)
    if base is None:
        return None
    items = list(base.__iter__(container))
    return range(len(items)), items


def _may_make_items(cls: Any) -> bool:
    """Says whether Python code takes part in listing a container of this class."""
    methods = cls.__iter__, getattr(cls, "items", None)
    return any(isinstance(method, types.FunctionType) for method in methods)


def _one_level(container: Any) -> Listing | None:
    try:
        length = len(container)
    except Exception:  # An endless container has no length to give.
        length = _MOST_WITHOUT_A_LENGTH
    if length > MOST_ITEMS and _may_make_items(type(container)):
        return None
    source = container
    if issubclass(type(container), dict):
        source = container.items()  # A cache may count or reorder in its `__getitem__`.
    elif issubclass(type(container), Mapping):
        source = ((key, container[key]) for key in container)
    items = list(itertools.islice(source, length + 1))
    if len(items) > length:
        return None
    if source is container:
        return range(len(items)), items
    return [key for key, _ in items], [item for _, item in items]


def _nests_without_end(items: list[Any], seen: dict[int, Any]) -> bool:
    """Follows the containers among `items` depth first, but for those in `seen`."""
    pending = [(item, 0) for item in _containers_among(items)]
    while pending:
        container, depth = pending.pop()
        if id(container) in seen:
            continue
        seen[id(container)] = container
        if (depth := depth + _may_make_items(type(container))) > _DEEPEST:
            return True
        if listing := _one_level(container):
            pending += [(item, depth) for item in _containers_among(listing[1])]
    return False


def _containers_among(items: list[Any]) -> list[Any]:
    classes = {
        cls
        for cls in set(map(type, items))
        if issubclass(cls, CONTAINERS) and not issubclass(cls, (*TEXT, range))
    }
    return [item for item in items if type(item) in classes] if classes else []
