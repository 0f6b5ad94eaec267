"""Reads and restores the states that code outside the kit has given to `register_state`."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ...._values.compare import Options, holds_array, mismatches
from ... import plugins
from ...plugins import State
from .changes import line

_EXACT = Options(atol=0, rtol=0, equal_nan=True)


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


def read(state: State) -> _Copy:
    """Returns a copy of the state's value. An error in the getter names who registered it."""
    with plugins.blamed_on(state):
        return _Copy(state.get())


def restore(state: State, before: _Copy) -> list[str]:
    """Puts back what `read` returned, and describes the leak if there was one."""
    if (after := read(state)) == before:
        return []
    state.set(before.value)
    return [line(state.name, before, after)]
