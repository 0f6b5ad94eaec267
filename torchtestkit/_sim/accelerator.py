"""Points `torch.accelerator` at sim. Its C++ side would find one device, which never fails."""

from __future__ import annotations

import torch

from . import context, current, module, statistics, streams
from .dispatcher import untraced


def install() -> None:
    # These replace what the public functions call, since a test may have imported those by name.
    replacements = {
        "getDeviceIndex": module.current_device,
        "setDeviceIndex": exchange,
        "exchangeDevice": exchange,
        "maybeExchangeDevice": exchange,
        "synchronizeDevice": module.synchronize,
        "getStream": streams.current_stream,
        "setStream": streams.set_stream,
        "isAllocatorInitialized": module.is_available,
        "getDeviceStats": statistics.memory_stats_as_nested_dict,
        "resetPeakStats": statistics.reset_peak_memory_stats,
        "resetAccumulatedStats": statistics.reset_accumulated_memory_stats,
        "emptyCache": statistics.empty_cache,
        "emptyHostCache": lambda: None,
        "getMemoryInfo": statistics.mem_get_info,
    }
    for name, function in replacements.items():
        setattr(torch._C, f"_accelerator_{name}", function)


@untraced
def exchange(index: int) -> int:
    """Switches device and returns the previous index. A negative index asks for no change."""
    return context.thread.current if index < 0 else current.exchange(context.index_of(index))
