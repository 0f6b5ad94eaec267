"""Finds out whether a value leads to a tensor, in time that grows only with the value's size.

Most values that a test compares hold no tensor, and asking must not disturb them. So whatever lies
inside an object is only peeked at: what it stores is read, and none of its methods is called.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import torch

from .foreign import array_types
from .hidden import hidden_parts
from .listing import CONTAINERS, TEXT, stored_items
from .parts import ATOMS, Kind, Opened, attributes, is_iterator, items_of, open_value, referent

_Node = tuple[Any, ...]
_SIMPLE = ATOMS | {torch.Size, torch.device, torch.dtype}


class Survey:
    """Answers questions about the parts of some values, and remembers what it has been through.

    One survey serves one walk, during which the values must not change.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], bool] = {}
        self._kept: list[_Node] = []  # So that no id is used again.
        self._wanted = (*array_types(), torch.Generator)

    def holds(self, value: object) -> bool:
        """Says whether the value holds a tensor, a numpy array or a `torch.Generator`.

        The tensors of a module, a set or an iterator count only where an object holds that. In a
        list, such a value leaves the list with the meaning that `unittest` gives it.
        """
        return type(value) not in ATOMS and self._leads((value, False), self._below)

    def reaches(self, value: object) -> bool:
        """As `holds`, but the tensors in modules, sets and iterators always count."""
        return type(value) not in ATOMS and self._leads((value, True), self._below)

    def have_their_own(self, one: object, other: object) -> bool:
        """Says whether two values hold tensors other than those behind a part that they share.

        Two jobs that only point at the same trainer do not. Two objects that each keep the same
        tensor in an attribute do.
        """
        return self._leads((one, other, False), self._below_both)

    def _leads(self, start: _Node, below: Callable[..., Iterable[_Node] | None]) -> bool:
        """Searches from `start`. `below` gives a node's successors, or `None` if it has a find."""
        known, first = self._known, tuple(map(id, start))
        if first in known:
            return known[first]
        above: dict[tuple[int, ...], list[tuple[int, ...]]] = {first: []}
        pending, finds = [(first, start)], []
        while pending:
            key, node = pending.pop()
            self._kept.append(node)
            if (successors := below(*node)) is None:
                finds.append(key)
            for each in successors or ():
                if (ids := tuple(map(id, each))) in above:
                    above[ids].append(key)
                elif ids not in known:
                    above[ids] = [key]
                    pending.append((ids, each))
                elif known[ids]:
                    finds.append(key)
        known.update(dict.fromkeys(above, False))
        while finds:  # A find counts for all that leads to it, which settles cycles too.
            if not known[key := finds.pop()]:
                known[key] = True
                finds += above[key]
        return known[first]

    def _below(self, value: object, behind: bool) -> list[_Node] | None:
        if issubclass(type(value), self._wanted):
            return None
        if (opened := _peek(value) if behind else open_value(value)) is None:
            parts = list(_behind(value)) if behind else []
        elif opened.kind is Kind.MODULE and not behind:
            return []
        else:
            keys = opened.keys if opened.kind is Kind.MAPPING else ()
            parts = [*opened.parts, *keys, *opened.extras.values()]
            behind = behind or opened.kind is Kind.OBJECT
        if any(issubclass(cls, self._wanted) for cls in set(map(type, parts))):
            return None
        return [(part, behind) for part in parts if type(part) not in ATOMS]

    def _below_both(self, one: object, other: object, behind: bool) -> list[_Node] | None:
        if issubclass(type(one), array_types()) or issubclass(type(other), array_types()):
            return None
        if one is other:
            return []
        if issubclass(type(one), torch.distributions.Distribution):
            return None  # It is a value even if it only wraps another, as `Independent` does.
        a, b = _peek(one), _peek(other)
        if a is None and b is None and (hidden := hidden_parts(one, other)):
            return [(*hidden, True)]
        if a is None or b is None or a.kind is not b.kind or a.kind is Kind.MODULE:
            holds = self.reaches if behind else self.holds
            return None if holds(one) or holds(other) else []
        behind = behind or a.kind is Kind.OBJECT
        return [
            (x, y, behind)
            for x, y in _side_by_side(a, b)
            if type(x) not in ATOMS or type(y) not in ATOMS
        ]


def holds_array(*values: object) -> bool:
    """Says whether any of the values holds a tensor, as `Survey.holds` has it."""
    return Survey().holds(values)


def reaches_array(value: object) -> bool:
    """As `holds_array`, but the tensors in modules, sets and iterators always count."""
    return Survey().reaches(value)


def outer_parts(*values: object) -> Iterator[Any]:
    """Yields what is reached through sequences, mappings and dataclasses alone.

    It leaves out numbers, texts, shapes, devices, dtypes, lists, tuples, and dicts whose keys are
    numbers or texts. Most values are made of those alone.
    """
    pending: list[Iterable[Any]] = [values]
    seen: dict[int, object] = {}  # It holds the values, so that no id is used again.
    while pending:
        for value in pending.pop():
            if (cls := type(value)) in _SIMPLE or id(value) in seen:
                continue
            seen[id(value)] = value
            if cls is list or cls is tuple:
                pending.append(value)
            elif cls is dict:
                pending.append(list(value.values()))
                if not ATOMS.issuperset(map(type, value)):
                    yield value
            else:
                yield (value := referent(value))
                pending.append(_outer_level(value))


def is_data(*values: object) -> bool:
    """Says whether a tensor or an array is among the outer parts of the values."""
    arrays = array_types()
    return any(issubclass(type(part), arrays) for part in outer_parts(*values))


def goes_by_identity(part: object, survey: Survey) -> bool:
    """Says whether `part` is a module, an iterator or a set of tensors. `==` sees into none."""
    is_a_set = issubclass(type(part), Set) and survey.reaches(part)
    return is_a_set or issubclass(type(part), torch.nn.Module) or is_iterator(part)


def _outer_level(value: Any) -> Iterable[Any]:
    cls = type(value)
    if issubclass(cls, (*TEXT, torch.nn.Module)):
        return ()
    if issubclass(cls, CONTAINERS) and (listing := items_of(value)):
        return listing[1]
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [getattr(value, field.name, None) for field in fields if field.compare]


def _peek(value: Any) -> Opened | None:
    """As `open_value`, but a container gives what it stores, and not what its methods would say."""
    cls = type(value)
    if cls in ATOMS or issubclass(cls, TEXT):
        return None
    if cls is list or cls is tuple:
        return Opened(Kind.SEQUENCE, range(len(value)), value)
    is_a_container = issubclass(cls, CONTAINERS)
    if issubclass(cls, torch.nn.Module) or not (is_a_container or dataclasses.is_dataclass(cls)):
        with contextlib.suppress(Exception):  # It may be half built.
            return open_value(value)
        return None
    own = {} if cls is dict else {f".{name}": part for name, part in attributes(value).items()}
    if listing := stored_items(value):
        return Opened(Kind.MAPPING if issubclass(cls, Mapping) else Kind.SEQUENCE, *listing, own)
    if cls.__module__ == "builtins":  # It is a view or a proxy of a mapping.
        items = gc.get_referents(value)
        return Opened(Kind.SEQUENCE, range(len(items)), items, own)
    return Opened(Kind.DATACLASS, list(own), list(own.values()))


def _behind(leaf: Any) -> Iterable[object]:
    """Returns what a set or an iterator refers to. The iterator is not advanced."""
    cls = type(leaf)
    if issubclass(cls, set | frozenset) or (issubclass(cls, Set) and cls.__module__ == "builtins"):
        return list(leaf)
    if cls is types.GeneratorType:
        return list(leaf.gi_frame.f_locals.values()) if leaf.gi_frame else ()
    return gc.get_referents(leaf) if is_iterator(leaf) or issubclass(cls, Set) else ()


def _side_by_side(one: Opened, other: Opened) -> Iterator[tuple[Any, Any]]:
    """Pairs the parts by key, and what is left over by its order. `None` fills the shorter side."""
    ours, theirs = (
        {
            key if type(key) in ATOMS else (id(key),): (key, part)
            for key, part in (*zip(side.keys, side.parts, strict=False), *side.extras.items())
        }
        for side in (one, other)
    )
    rows = [(ours.pop(name), theirs.pop(name)) for name in list(ours) if name in theirs]
    rows += itertools.zip_longest(ours.values(), theirs.values(), fillvalue=(None, None))
    for first, second in rows:
        yield from zip(first, second, strict=True)
