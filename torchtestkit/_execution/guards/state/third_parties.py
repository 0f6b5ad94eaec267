"""Reads and restores the states that code outside the kit has given to `register_state`."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._values.compare import Options, holds_array, mismatches
from ...._values.copies import independent_copy
from ... import plugins
from ...plugins import State
from .changes import line, same

_EXACT = Options(atol=0, rtol=0, equal_nan=True)


class Reading(NamedTuple):
    value: Any
    copy: Any
    """What the value held when it was read. The test may change the value itself in place."""


def read(state: State) -> Reading:
    """An error in the getter names who registered it."""
    with plugins.blamed_on(state):
        return Reading(value := state.get(), independent_copy(value))


def has_changed(state: State, before: Reading) -> bool:
    return not _is_equal(read(state).copy, before.copy)


def restore(state: State, before: Reading) -> list[str]:
    """Puts back what `read` returned, and describes the leak if there was one."""
    after = read(state).copy
    if _is_equal(after, before.copy):
        return []
    # Other code may refer to the original, so the copy is used only if the original has changed.
    state.set(before.value if _is_equal(before.value, before.copy) else before.copy)
    return [line(state.name, before.copy, after)]


def _is_equal(one: Any, other: Any) -> bool:
    """`==` alone would fail on tensors and on NaN."""
    return (not holds_array(one, other) and same(one, other)) or not mismatches(one, other, _EXACT)
