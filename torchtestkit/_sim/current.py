"""Tracks the current device, which torch's C++ side always takes to be device 0."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

from . import context, dispatcher
from .dispatcher import AUTOGRAD_KEY, KEY, operator, untraced

# Every call that turns "sim" into "sim:0" uses these operators, even `torch.tensor` and
# `Module.to`.
_CONVERSIONS = ("aten::to.device", "aten::to.dtype_layout")

_corrections = ExitStack()


def exchange(index: int) -> int:
    """Makes the device at `index` current, and returns the index that was current before."""
    previous, context.state.current = context.state.current, index
    if index and not previous:
        # These kernels slow the CPU's conversions too, so they stay only while they are needed.
        kernels = {name: partial(_convert, name) for name in _CONVERSIONS}
        keys = ("CPU", "AutogradCPU", KEY, AUTOGRAD_KEY)
        _corrections.enter_context(dispatcher.temporarily(kernels, keys))
    elif not index:
        _corrections.close()
    return previous


@untraced
def _convert(name: str, /, *args: Any, **kwargs: Any) -> Any:
    with dispatcher.without_function_modes():
        options = {key: context.with_index(value) for key, value in kwargs.items()}
        return dispatcher.decompose(operator(name), *map(context.with_index, args), **options)
