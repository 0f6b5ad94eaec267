"""Follows a value down to its leaves, through cycles and shared parts.

A path says where a part is, from the top of the value: `['layers'][0].weight`.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import types
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any

import torch

from .._base.errors import UsageError
from .foreign import array_types
from .parts import (
    ATOMS,
    Kind,
    Opened,
    has_native_state,
    is_equal_by_identity,
    is_iterator,
    open_value,
)

_MOST_REPEATS = 10_000  # Parts that share parts can have exponentially many paths.
_UNREADABLE = (torch.Future, torch.UntypedStorage, torch.TypedStorage)


def holds_array(*values: object) -> bool:
    """Says whether the values hold a tensor, a numpy array or a `torch.Generator`.

    The tensors of a module, a set or an iterator count only where an object holds that. In a list,
    such a value leaves the list with the meaning that `unittest` gives it.
    """
    arrays = (*array_types(), torch.Generator)
    return _meets(lambda part: isinstance(part, arrays), values, looks_behind=False)


def reaches_array(value: object) -> bool:
    """As `holds_array`, but the tensors in modules, sets and iterators always count."""
    arrays = (*array_types(), torch.Generator)
    return _meets(lambda part: isinstance(part, arrays), [value], looks_behind=True)


def is_plain(*values: object) -> bool:
    """Says whether `==` sees all there is to the values.

    It does not if they hold an array, or a module, an iterator or a set of tensors, which `==`
    tells apart by identity.
    """
    special = (*array_types(), torch.Generator, torch.nn.Module)

    def is_special(part: object) -> bool:
        is_a_set = isinstance(part, Set) and reaches_array(part)
        return is_a_set or isinstance(part, special) or is_iterator(part)

    return not _meets(is_special, values, looks_behind=False)


def _meets(is_wanted: Callable[[Any], bool], values: Iterable[Any], looks_behind: bool) -> bool:
    pending = [(values, looks_behind)]
    seen: dict[tuple[int, bool], object] = {}  # It holds the values, so that no id is used again.
    while pending:
        parts, behind = pending.pop()
        for value in parts:
            if (cls := type(value)) in ATOMS:
                continue
            is_common = cls is list or cls is tuple or cls is dict
            if not is_common and is_wanted(value):
                return True
            if (id(value), behind) in seen:
                continue
            seen[id(value), behind] = value
            if is_common:  # Every plain `assertEqual` comes this way, so it is kept short.
                pending.append(([*value, *value.values()] if cls is dict else value, behind))
            elif (opened := open_value(value)) is None:
                pending += [(_behind(value), True)] if behind else ()
            elif behind or opened.kind is not Kind.MODULE:
                keys = opened.keys if opened.kind is Kind.MAPPING else ()
                inside = behind or opened.kind is Kind.OBJECT
                pending += [(each, inside) for each in (opened.parts, keys) if each]
                pending += [(opened.extras.values(), inside)] if opened.extras else ()
    return False


def _behind(leaf: object) -> Iterable[object]:
    """Returns what a set or an iterator refers to. The iterator is not advanced."""
    if isinstance(leaf, Set):
        return leaf
    if isinstance(leaf, types.GeneratorType):
        return list(leaf.gi_frame.f_locals.values()) if leaf.gi_frame else ()
    return gc.get_referents(leaf) if is_iterator(leaf) else ()


def look_into(value: object, in_object: bool) -> Opened | None:
    """Opens `value`, unless it is to be taken whole.

    A module is taken whole, and so is an object with no tensor in it. The exception is a helper
    object that has no `__eq__`, inside an object that is being opened: its identity says nothing.
    """
    opened = open_value(value)
    if opened is None or opened.kind is not Kind.OBJECT:
        return None if opened is None or opened.kind is Kind.MODULE else opened
    cls = type(value)
    is_a_helper = in_object and is_equal_by_identity(cls) and not has_native_state(cls)
    return opened if is_a_helper or holds_array(value) else None


def members(opened: Opened) -> dict[str, Any]:
    """Returns all that counts in one level of a value, by the step that leads to each part."""
    if opened.kind is Kind.SEQUENCE:
        found = {f"[{index}]": part for index, part in enumerate(opened.parts)}
    elif opened.kind is Kind.MAPPING:
        found = {}
        for index, (key, part) in enumerate(zip(opened.keys, opened.parts, strict=True)):
            if is_named_by_place(key):
                found[f".keys()[{index}]"], found[f".values()[{index}]"] = key, part
            else:
                found[f".values()[{index}]" if f"[{key!r}]" in found else f"[{key!r}]"] = part
    else:
        found = dict(zip(opened.keys, opened.parts, strict=True))
    return found | extras_that_count(opened)


def is_named_by_place(key: object) -> bool:
    """Says whether a mapping's key is or holds a tensor, as the keys of an optimizer's state do."""
    return type(key) not in ATOMS and reaches_array(key)


def extras_that_count(opened: Opened) -> dict[str, Any]:
    """Returns the extra attributes that hold a tensor, and are not a second name for a part."""
    if not opened.extras:
        return {}
    known = set(map(id, opened.parts))
    return {
        k: part for k, part in opened.extras.items() if id(part) not in known and holds_array(part)
    }


def fill_in(own: dict[str, Any], value: object, steps: Iterable[str]) -> None:
    """Adds to `own` the attributes among `steps` that `value` has only through its class.

    A distribution computes `probs` on first use. That it has not yet done so is no difference.
    """
    for step in steps:
        if step not in own and step.startswith(".") and hasattr(type(value), step[1:]):
            with contextlib.suppress(Exception):
                own[step] = getattr(value, step[1:])


def leaves(value: Any, path: str = "", *, everything: bool = False) -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path. A shared part comes up under each of its paths.

    With `everything`, modules and objects without tensors are opened too.
    """
    return ((at, leaf) for at, leaf, _ in _leaves(value, path, everything, _MOST_REPEATS))


def tensors_in(value: Any, *, everything: bool = False) -> dict[str, torch.Tensor]:
    """Returns the tensors by path, as `replace_tensors` takes them.

    A shared container is listed once, and so is a tensor that an object knows by several names.
    """
    found, seen = {}, set()
    for path, leaf, in_object in _leaves(value, "", everything, repeats=0):
        if isinstance(leaf, torch.Tensor) and not (in_object and id(leaf) in seen):
            found[path] = leaf
            seen.add(id(leaf))
    return found


def _leaves(
    value: Any, path: str, everything: bool, repeats: int
) -> Iterator[tuple[str, Any, bool]]:
    """Yields each leaf's path, the leaf, and whether an object holds it."""
    seen: dict[int, object] = {}
    on_a_cycle: set[int] = set()
    levels: dict[int | None, tuple[str, bool, Iterator[tuple[str, Any]]]]
    levels = {None: (path, False, iter([("", value)]))}  # By the id of each open container.
    while levels:
        above, in_object, parts = levels[next(reversed(levels))]
        for step, part in parts:
            if id(part) in levels:
                on_a_cycle.update(filter(None, levels))
                continue
            if id(part) in seen and (id(part) in on_a_cycle or (repeats := repeats - 1) < 0):
                continue
            if (opened := open_value(part) if everything else look_into(part, in_object)) is None:
                yield above + step, part, in_object
                continue
            seen[id(part)] = part
            inside = in_object or opened.kind in (Kind.OBJECT, Kind.MODULE)
            levels[id(part)] = above + step, inside, iter(members(opened).items())
            break
        else:
            levels.popitem()


def containers(value: Any) -> Iterator[tuple[Any, Opened]]:
    """Yields each container, object and module in `value` once, with what it holds."""
    pending, seen = [value], {}
    while pending:
        if id(part := pending.pop()) not in seen and (opened := open_value(part)) is not None:
            seen[id(part)] = part
            yield part, opened
            pending += [*opened.parts, *opened.extras.values()]


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING = _Missing()


def zip_leaves(values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    """Walks several values side by side, and yields each path with what each value has there.

    That is `MISSING` for a value that has no such path. The kinds of container need not agree.
    """
    pending = [("", values, False)]
    seen: dict[tuple[int, ...], object] = {}
    while pending:
        path, row, in_object = pending.pop()
        if (ids := tuple(map(id, row))) in seen:
            continue
        levels = [look_into(value, in_object) for value in row]
        if not all(levels):
            yield path, row
            continue
        seen[ids] = row
        sides = [members(opened) for opened in levels if opened]
        steps = {step: None for side in sides for step in side}
        for side, value in zip(sides, row, strict=True):
            fill_in(side, value, steps)
        inside = in_object or any(opened and opened.kind is Kind.OBJECT for opened in levels)
        pending += [
            (path + step, [side.get(step, MISSING) for side in sides], inside)
            for step in reversed(steps)
        ]


def require_visible(value: Any, who: str, name: str, *, is_an_input: bool = False) -> None:
    """Raises a `UsageError` if `value` may hold tensors that no walk can list.

    `who` is the check that asks, and `name` is what its user knows the value as. An input is only
    passed on, so nothing is wrong with it but an iterator, which the first call would use up.
    """
    for path, leaf, in_object in _leaves(value, name, everything=False, repeats=0):
        kind = type(leaf).__name__
        if is_iterator(leaf) and (not in_object or reaches_array(leaf)):
            raise UsageError(
                f"{who} cannot read {path}, a {kind}, without using it up. "
                "Make a list of it, as in list(model.parameters())."
            )
        if not is_an_input and _hides_tensors(leaf):
            raise UsageError(
                f"{who} cannot see the tensors in {path}, a {kind}. "
                "Put them in a list, a mapping or the attributes of an object."
            )


def _hides_tensors(leaf: object) -> bool:
    if isinstance(leaf, types.FunctionType):
        cells = [each for cell in leaf.__closure__ or () for each in gc.get_referents(cell)]
        return holds_array(cells, leaf.__defaults__)
    if type(leaf).__module__ == "numpy" and getattr(leaf, "dtype", None) == "O":
        return holds_array(leaf.tolist())  # type: ignore[attr-defined]
    return isinstance(leaf, _UNREADABLE) or (isinstance(leaf, Set) and reaches_array(leaf))


def generator_state(generator: torch.Generator) -> str:
    """Returns a text that two generators share if they will draw the same numbers."""
    digest = hashlib.sha256(bytes(generator.get_state().tolist())).hexdigest()[:16]
    return f"{generator.device.type} generator (seed {generator.initial_seed()}, state {digest})"
