"""Points `torch.accelerator` at sim. Its C++ side would find one device, which never fails."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from . import context, current, module
from .dispatcher import untraced


def install() -> None:
    # These replace what the public functions call, since a test may have imported those by name.
    replacements = {
        "getDeviceIndex": module.current_device,
        "setDeviceIndex": _exchange,
        "exchangeDevice": _exchange,
        "maybeExchangeDevice": _exchange,
        "synchronizeDevice": module.synchronize,
        "isAllocatorInitialized": module.is_available,
        "getDeviceStats": _statistics,
        "resetPeakStats": module.reset_peak_memory_stats,
        "resetAccumulatedStats": lambda index: None,
        "emptyCache": module.empty_cache,
        "emptyHostCache": module.empty_cache,
        "getMemoryInfo": _no_capacity,
    }
    for name, function in replacements.items():
        setattr(torch._C, f"_accelerator_{name}", function)


@untraced
def _exchange(index: int) -> int:
    """Switches device and returns the previous index. A negative index asks for no change."""
    return context.state.current if index < 0 else current.exchange(context.index_of(index))


def _statistics(index: int) -> dict[str, Any]:
    counts = {"current": module.memory_allocated(index), "peak": module.max_memory_allocated(index)}
    return {"allocated_bytes": {"all": counts}, "reserved_bytes": {"all": counts}}


def _no_capacity(index: int) -> NoReturn:
    raise context.Unsupported("a device's capacity")
