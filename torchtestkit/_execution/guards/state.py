"""Keeps one test's changes to global state from reaching the next.

The guard puts back whatever was given to `register_state`. `torch_state.py` has the kit's list.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ... import _settings
from ..._values.compare import Options, holds_array, mismatches
from ..._variants.variant import Variant
from .. import plugins, running
from ..plugins import State
from . import torch_state

# Saving and restoring through torch's public calls turns "not set" into what that stands for.
_TWO_SPELLINGS = ({"None", "cpu"}, {"none", "ieee"})
_EXACT = Options(atol=0, rtol=0, equal_nan=True)


@contextmanager
def restore_state(test_id: str, variant: Variant) -> Iterator[None]:
    # A third party's setter may change torch's state, so the kit's own list is restored last.
    states = [*map(_careful, plugins.others_states.values()), *_kits_states()]
    before = [state.get() for state in states]
    try:
        yield
    finally:
        leaks = _restore(states, before)
    if leaks and _settings.current().strict_state:
        raise AssertionError("\n  ".join(["This test leaked global state:", *leaks]))


def _kits_states() -> Sequence[State]:
    """A rank rightly leaves its process group and its device set, and then its process ends."""
    if running.current().is_in_child:
        return ()
    torch_state.register()
    return plugins.kits_states


def _restore(states: Sequence[State], before: Sequence[Any]) -> list[str]:
    """Returns a line for each value that had to be put back."""
    failures, leaks = [], []
    for state, value in zip(states, before, strict=True):
        try:
            # Each is read in its turn, because restoring one setting can change the next.
            if (left := state.get()) != value:
                state.set(value)
                # The value as restored lacks the changes that torch made and may keep.
                restored = state.get() if state.origin.is_the_kits else value
                leaks += _differences(state.name, restored, left)
        except Exception as error:
            name = state.name if state.origin.is_the_kits else state
            failures.append(f"{name} ({type(error).__name__}: {error})")
    if failures:
        raise RuntimeError(f"After this test, these cannot be restored: {'; '.join(failures)}")
    return leaks


class _Copy:
    """A third party's value at one moment. The test may change the original in place."""

    def __init__(self, value: Any) -> None:
        self.value = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), value)

    def __eq__(self, other: Any) -> bool:
        if holds_array(self.value, other.value) or isinstance(self.value, float):
            return not mismatches(self.value, other.value, _EXACT)
        return self.value is other.value or bool(self.value == other.value)

    def __repr__(self) -> str:
        return repr(self.value)


def _careful(state: State) -> State:
    def get() -> _Copy:
        with plugins.blamed_on(state):
            return _Copy(state.get())

    return State(state.name, get, lambda copy: state.set(copy.value), state.origin)


def _differences(name: str, restored: object, left: object) -> list[str]:
    differs = restored != left and (
        isinstance(left, _Copy) or {str(restored), str(left)} not in _TWO_SPELLINGS
    )
    if not (isinstance(restored, dict) and isinstance(left, dict)):
        return [f"{name} was {restored!r}, and was left as {left!r}"] * differs
    return [
        line
        for key in sorted(restored.keys() | left.keys())
        for line in _differences(
            f"{name}[{_text(key)!r}]", _text(restored.get(key)), _text(left.get(key))
        )
    ]


def _text(value: str | bytes | None) -> str | None:
    return None if value is None else os.fsdecode(value)
