"""Follows a value down to its leaves, through cycles and shared parts.

A path says where a part is, from the top of the value: `['layers'][0].weight`.
"""

from __future__ import annotations

import contextlib
import hashlib
import types
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

import torch

from .._base.errors import UsageError
from .hidden import captured
from .parts import (
    Kind,
    Opened,
    has_native_state,
    is_endless,
    is_equal_by_identity,
    is_iterator,
    is_stand_in,
    open_value,
)
from .reach import Survey

_MOST_REPEATS = 10_000  # Parts that share parts can have exponentially many paths.
_KNOWN_BY_CLASS = (Kind.OBJECT, Kind.REGISTERED)
_UNREADABLE = (torch.Future, torch.UntypedStorage, torch.TypedStorage)


def look_into(value: object, in_object: bool, survey: Survey) -> Opened | None:
    """Opens `value`, unless it is to be taken whole.

    A module is taken whole, and so is an object with no tensor in it. The exception is a helper
    object that has no `__eq__`, inside an object that is being opened: its identity says nothing.
    """
    opened = open_value(value)
    if opened is None or opened.kind is not Kind.OBJECT:
        return None if opened is None or opened.kind is Kind.MODULE else opened
    cls = type(value)
    is_a_helper = in_object and is_equal_by_identity(cls) and not has_native_state(cls)
    return opened if is_a_helper or survey.holds(value) else None


def members(opened: Opened, survey: Survey) -> dict[str, Any]:
    """Returns all that counts in one level of a value, by the step that leads to each part."""
    if opened.kind is Kind.SEQUENCE:
        found = {f"[{index}]": part for index, part in enumerate(opened.parts)}
    elif opened.kind is Kind.MAPPING:
        found = {}
        for index, (key, part) in enumerate(zip(opened.keys, opened.parts, strict=True)):
            if survey.reaches(key):  # The keys of an optimizer's state are tensors.
                found[f".keys()[{index}]"], found[f".values()[{index}]"] = key, part
            else:
                found[f".values()[{index}]" if f"[{key!r}]" in found else f"[{key!r}]"] = part
    else:
        found = dict(zip(opened.keys, opened.parts, strict=True))
    return found | extras_that_count(opened, survey)


def extras_that_count(opened: Opened, survey: Survey) -> dict[str, Any]:
    """Returns the extra attributes that hold a tensor, and are not a second name for a part."""
    if not opened.extras:
        return {}
    known = set(map(id, opened.parts))
    return {
        k: part for k, part in opened.extras.items() if id(part) not in known and survey.holds(part)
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


def classes_in(value: Any, path: str = "") -> dict[str, str]:
    """Returns the names of the classes of the objects that `leaves` opens, each under a path.

    Leaves alone would not tell a `Laplace` from a `Normal` with the same numbers.
    """
    found, pending, survey = {}, [(path, value, False)], Survey()
    seen: dict[int, object] = {}
    while pending:
        path, part, in_object = pending.pop()
        if id(part) in seen or (opened := look_into(part, in_object, survey)) is None:
            continue
        seen[id(part)] = part
        if opened.kind in _KNOWN_BY_CLASS:
            found[path] = type(part).__name__
        inside = in_object or opened.kind is Kind.OBJECT
        pending += [(path + step, x, inside) for step, x in members(opened, survey).items()]
    return found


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
    survey = Survey()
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
            opened = open_value(part) if everything else look_into(part, in_object, survey)
            if opened is None:
                yield above + step, part, in_object
                continue
            seen[id(part)] = part
            inside = in_object or opened.kind in (Kind.OBJECT, Kind.MODULE)
            levels[id(part)] = above + step, inside, iter(members(opened, survey).items())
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

    That is `MISSING` for a value that has no such path. The kinds of container need not agree,
    but objects of different classes are leaves.
    """
    pending, survey = [("", values, False)], Survey()
    seen: dict[tuple[int, ...], object] = {}
    while pending:
        path, row, in_object = pending.pop()
        if (ids := tuple(map(id, row))) in seen:
            continue
        levels = [look_into(value, in_object, survey) for value in row]
        is_one_type = len(set(map(type, row))) == 1
        if not all(x and (is_one_type or x.kind not in _KNOWN_BY_CLASS) for x in levels):
            yield path, row
            continue
        seen[ids] = row
        sides = [members(x if is_one_type else replace(x, extras={}), survey) for x in levels if x]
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
    survey = Survey()
    for path, leaf, in_object in _leaves(value, name, everything=False, repeats=0):
        kind = type(leaf).__name__
        if is_iterator(leaf) and (not in_object or survey.reaches(leaf)):
            raise UsageError(
                f"{who} cannot read {path}, a {kind}, without using it up. "
                "Make a list of it, as in list(model.parameters())."
            )
        if not (is_an_input or in_object) and is_endless(leaf):
            raise UsageError(f"{who} cannot read {path}: {endless_advice(leaf)}")
        if not is_an_input and _hides_tensors(leaf, survey):
            raise UsageError(
                f"{who} cannot see the tensors in {path}, a {kind}. "
                "Put them in a list, a mapping or the attributes of an object."
            )


def endless_advice(container: object) -> str:
    kind = type(container).__name__
    return f"there is no end to the items of a {kind}. Make a list of those that matter."


def _hides_tensors(leaf: object, survey: Survey) -> bool:
    if is_stand_in(leaf):
        return False
    if isinstance(leaf, types.FunctionType):
        return survey.holds(captured(leaf))
    if type(leaf).__module__ == "numpy" and getattr(leaf, "dtype", None) == "O":
        return survey.holds(leaf.tolist())  # type: ignore[attr-defined]
    return isinstance(leaf, _UNREADABLE) or (isinstance(leaf, Set) and survey.reaches(leaf))


def generator_state(generator: torch.Generator) -> str:
    """Returns a text that two generators share if they will draw the same numbers."""
    digest = hashlib.sha256(bytes(generator.get_state().tolist())).hexdigest()[:16]
    return f"{generator.device.type} generator (seed {generator.initial_seed()}, state {digest})"
