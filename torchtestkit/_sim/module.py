"""Becomes `torch.sim`, the part of `torch.cuda` that torch and device-generic code call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from . import context, current, generators, guard
from .context import DeviceLike, index_of, state
from .dispatcher import untraced
from .ordering import host
from .statistics import empty_cache as empty_cache
from .statistics import max_memory_allocated as max_memory_allocated
from .statistics import max_memory_reserved as max_memory_reserved
from .statistics import memory_allocated as memory_allocated
from .statistics import memory_reserved as memory_reserved
from .statistics import reset_peak_memory_stats as reset_peak_memory_stats
from .streams import Event as Event
from .streams import Stream as Stream
from .streams import StreamContext as StreamContext
from .streams import current_stream as current_stream
from .streams import default_stream as default_stream
from .streams import set_stream as set_stream

_initialized = True
"""Without this flag, activation checkpointing would recompute with other random numbers."""


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return state.initialised and not state.in_bad_fork


def _is_in_bad_fork() -> bool:
    return state.in_bad_fork


def device_count() -> int:
    return state.count


def current_device() -> int:
    return context.thread.current


@untraced
def set_device(device: DeviceLike) -> None:
    current.exchange(index_of(device))


@contextmanager
def device(device: DeviceLike) -> Iterator[None]:
    previous = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


@untraced
def synchronize(device: DeviceLike = None) -> None:
    index = index_of(device)
    guard.forget_caught()  # This follows every test, whose timeout must not reach the next one.
    host.wait_for_device(index)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


@untraced
def manual_seed(seed: int) -> None:
    generators.default(context.thread.current).manual_seed(seed)


@untraced
def manual_seed_all(seed: int) -> None:
    generators.seed_defaults(seed)


@untraced
def initial_seed() -> int:
    return generators.default(context.thread.current).initial_seed()


@untraced
def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return generators.default(index_of(device)).get_state()


@untraced
def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    generators.default(index_of(device)).set_state(new_state)


def set_sync_debug_mode(debug_mode: int | str) -> None:
    if debug_mode not in (*host.MODES, *range(len(host.MODES))):
        raise RuntimeError(
            "invalid value of debug_mode, expected one of `default`, `warn`, `error`"
        )
    host.debug_mode = host.MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode


def get_sync_debug_mode() -> int:
    return host.debug_mode
