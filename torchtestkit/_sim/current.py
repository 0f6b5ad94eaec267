"""Tracks the current device, which torch's C++ side always takes to be device 0."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from . import context, dispatcher
from .dispatcher import AUTOGRAD_KEY, KEY, operator, untraced

# Every call that turns "sim" into "sim:0" uses these operators, even `torch.tensor` and
# `Module.to`.
_CONVERSIONS = ("aten::to.device", "aten::to.dtype_layout")

_corrections: list[Callable[[], None]] = []
"""While the kernels are registered, this holds the function that removes them."""
_threads_elsewhere: set[int] = set()
"""These threads have a current device other than 0."""
_lock = threading.Lock()


def exchange(index: int) -> int:
    """Makes the device at `index` current, and returns the index that was current before."""
    previous, context.thread.current = context.thread.current, index
    if bool(index) != bool(previous):
        context.state.initialised = True  # As on CUDA, where choosing a device starts the driver.
        with _lock:
            # These kernels slow the CPU's conversions too, so they stay only while they are needed.
            if index and not _corrections:
                kernels = {name: partial(_convert, name) for name in _CONVERSIONS}
                keys = ("CPU", "AutogradCPU", KEY, AUTOGRAD_KEY)
                _corrections.append(dispatcher.removable(kernels, keys))
            (_threads_elsewhere.add if index else _threads_elsewhere.discard)(threading.get_ident())
            # Another thread might be inside a kernel as it is removed.
            if not _threads_elsewhere and threading.active_count() == 1:
                _corrections.pop()()
    return previous


@untraced
def _convert(name: str, /, *args: Any, **kwargs: Any) -> Any:
    with dispatcher.without_function_modes():
        options = {key: context.with_index(value) for key, value in kwargs.items()}
        return dispatcher.decompose(operator(name), *map(context.with_index, args), **options)
