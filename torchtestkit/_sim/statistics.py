"""Provides the functions that report on a device's memory, under the names of `torch.cuda`'s."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from . import context, findings, memory
from .context import DeviceLike
from .dispatcher import untraced

_SEGMENT = 2 << 20  # CUDA's allocator reserves at least this much at a time.
_KINDS = """
    allocation segment active inactive_split allocated_bytes reserved_bytes active_bytes
    inactive_split_bytes requested_bytes
"""
_COUNTS = "num_alloc_retries num_ooms num_sync_all_streams num_device_alloc num_device_free"


def _ledger(device: DeviceLike) -> memory.Ledger:
    return memory.ledgers[context.index_of(device)]


def _reserved(kept: int, in_use: int) -> int:
    """Only the simulated cuda has a cache, which keeps what was once in use until it is emptied."""
    return in_use if context.TYPE == "sim" else -(-kept // _SEGMENT) * _SEGMENT


@untraced
def memory_allocated(device: DeviceLike = None) -> int:
    return _ledger(device).used()


@untraced
def max_memory_allocated(device: DeviceLike = None) -> int:
    return _ledger(device).peak


@untraced
def memory_reserved(device: DeviceLike = None) -> int:
    return _reserved(_ledger(device).kept, memory_allocated(device))


@untraced
def max_memory_reserved(device: DeviceLike = None) -> int:
    return _reserved(_ledger(device).peak_kept, max_memory_allocated(device))


@untraced
def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    ledger = _ledger(device)
    ledger.peak, ledger.peak_kept = ledger.used(), ledger.kept


@untraced
def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    ledger = _ledger(device)
    ledger.ever_bytes = ledger.ever_blocks = 0


@untraced
def empty_cache() -> None:
    for ledger in memory.ledgers:
        ledger.kept = ledger.used()


@untraced
def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    if (capacity := _ledger(device).capacity) is None:
        raise findings.limit("a device's capacity")
    return max(0, capacity - memory_reserved(device)), capacity


@untraced
def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, Any]:
    """Has CUDA's keys. Everything is counted in the large pool, and no block is ever split."""
    ledger, nothing = _ledger(device), _row(0, 0, 0)
    rows: dict[str, dict[str, int]] = defaultdict(lambda: nothing)
    rows["allocation"] = rows["active"] = _row(ledger.blocks(), ledger.blocks(), ledger.ever_blocks)
    for kind in ("allocated_bytes", "active_bytes", "requested_bytes"):
        rows[kind] = _row(ledger.used(), ledger.peak, ledger.ever_bytes)
    most = max_memory_reserved(device)
    rows["reserved_bytes"] = _row(memory_reserved(device), most, most)
    return {
        **{
            kind: {"all": rows[kind], "large_pool": rows[kind], "small_pool": nothing}
            for kind in _KINDS.split()
        },
        **dict.fromkeys(_COUNTS.split(), 0),
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), nothing),
        "max_split_size": -1,
    }


def _row(current: int, peak: int, ever: int) -> dict[str, int]:
    return {"current": current, "peak": peak, "allocated": ever, "freed": max(0, ever - current)}
