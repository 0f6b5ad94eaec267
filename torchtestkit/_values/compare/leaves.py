"""Compares values that are taken whole: modules, iterators, generators, sets and plain objects."""

from __future__ import annotations

import contextlib
import enum
import types
import weakref
from collections.abc import Callable, Set
from dataclasses import replace
from typing import Any

import torch

from ..foreign import array_types
from ..hidden import hidden_parts
from ..listing import CONTAINERS
from ..parts import (
    Kind,
    Opened,
    is_endless,
    is_equal_by_identity,
    is_iterator,
    is_stand_in,
    open_value,
)
from ..reach import reaches_array
from ..walk import endless_advice, generator_state
from .mismatch import brief, differ, unseen
from .own_equality import ask_eq, has_own_eq
from .pair import Pair, Steps

_MODULES = "two modules are never equal. Compare their state_dict(); for identity, write `is`."
_SETS = "a set tells its tensors apart by identity. Compare lists, or sets of id(x)."


def iterator_advice(iterator: object) -> str:
    kind = type(iterator).__name__
    return f"a {kind} equals only itself. Compare lists, as in list(model.parameters())."


def compare_leaves(
    pair: Pair, opened: Opened | None, are_alike: Callable[[Any, Any], bool]
) -> Steps:
    """Compares two values of which one at most, the one in `opened`, has parts.

    `are_alike` says whether two members of sets show no difference.
    """
    actual, expected, path = pair.actual, pair.expected, pair.path
    sides, is_one_type = (actual, expected), type(actual) is type(expected)
    has_eq = any(has_own_eq(type(side)) for side in sides)
    iterators = [side for side in sides if is_iterator(side)]
    is_a_sequence = opened is not None and opened.kind is Kind.SEQUENCE
    if actual is expected:
        return
    if all(isinstance(side, torch.nn.Module) for side in sides):
        if (answer := ask_eq(actual, expected)) is None and (is_one_type or not has_eq):
            yield unseen(path, _MODULES)
        elif not answer:
            yield differ(path, "values", brief(actual), brief(expected))
    elif not has_eq and len(iterators) + is_a_sequence == 2:
        yield unseen(path, iterator_advice(iterators[0]))
    elif all(isinstance(side, torch.Generator) for side in sides):
        if len(states := [*dict.fromkeys(map(generator_state, sides))]) > 1:
            yield differ(path, "states", *states)
    elif pair.in_object and is_one_type and isinstance(actual, types.MethodType):
        yield pair.below(".__func__", actual.__func__, expected.__func__)
        yield pair.below(".__self__", actual.__self__, expected.__self__)
    elif ask_eq(actual, expected) if opened and has_eq else actual == expected:
        return
    elif not has_eq and (endless := _endless_among_containers(sides)):
        yield unseen(path, endless_advice(endless[0]))
    elif all(isinstance(side, Set) for side in sides) and _are_twins(actual, expected, are_alike):
        yield unseen(path, _SETS)
    elif hidden := _hidden_tensors(pair):
        kind = type(actual).__name__
        yield unseen(path, f"a {kind} equals only itself. Compare the tensors that it holds.")
        yield replace(pair, in_object=True, strict=True).below(".<contents>", *hidden)
    elif pair.in_object and is_one_type and _may_hold_the_same(actual, expected):
        kind = type(actual).__name__
        yield unseen(path, f"a {kind} cannot be seen into. Compare the other attributes.")
    else:
        yield differ(path, "values", brief(actual), brief(expected))


def compare_stand_ins(pair: Pair) -> Steps:
    """Compares a mock or a dead weak proxy with another value, and asks it for nothing but `==`."""
    sides = pair.actual, pair.expected
    with contextlib.suppress(ReferenceError):
        if sides[0] is sides[1]:
            return
        if any(issubclass(type(side), array_types()) for side in sides):
            stand_in, array = sides if is_stand_in(sides[0]) else sides[::-1]
            if stand_in.__eq__(array) is True:
                return
        elif sides[0] == sides[1]:
            return
    yield differ(pair.path, "values", *map(repr, sides))


def _endless_among_containers(sides: tuple[Any, Any]) -> list[Any]:
    """Returns the sides that have no end, if both are containers and so might hold the same."""
    are_containers = all(isinstance(side, CONTAINERS) for side in sides)
    return [side for side in sides if are_containers and is_endless(side)]


def _hidden_tensors(pair: Pair) -> tuple[Any, Any] | None:
    """Returns what two futures, closures or the like hold, if there are tensors among it."""
    if open_value(pair.actual) is None and pair.survey.have_their_own(pair.actual, pair.expected):
        return hidden_parts(pair.actual, pair.expected)
    return None


def _are_twins(actual: Set[Any], expected: Set[Any], are_alike: Callable[[Any, Any], bool]) -> bool:
    """Says whether two sets that `==` tells apart hold tensors, and the same values."""
    if len(actual) != len(expected) or not (reaches_array(actual) and reaches_array(expected)):
        return False
    left = list(expected)
    for item in actual:
        alike = (n for n, x in enumerate(left) if are_alike(item, x))
        if (index := next(alike, None)) is None:
            return False
        del left[index]
    return True


def _may_hold_the_same(actual: Any, expected: Any) -> bool:
    """Says whether `==` may have told two values apart that hold the same, as two locks do."""
    if isinstance(actual, types.FunctionType):
        return actual.__code__ is expected.__code__
    is_a_name = isinstance(actual, type | types.ModuleType | types.BuiltinFunctionType)
    is_torchs = type(actual).__module__ == "torch"  # A dtype or a layout, which exists once.
    is_a_constant = is_a_name or is_torchs or isinstance(actual, enum.Enum)
    return not is_a_constant and (is_equal_by_identity(type(actual)) or type(actual) is weakref.ref)
