"""Becomes `torch.sim`, the part of `torch.cuda` that torch and device-generic code call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from . import context, current, generators, guard, memory
from .context import DeviceLike, index_of, state
from .dispatcher import untraced
from .streams import Event as Event
from .streams import Stream as Stream

_initialized = True
"""Without this flag, activation checkpointing would recompute with other random numbers."""


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return state.initialised and not state.in_bad_fork


def _is_in_bad_fork() -> bool:
    return state.in_bad_fork


def device_count() -> int:
    return context.COUNT


def current_device() -> int:
    return state.current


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
    index_of(device)
    guard.forget_caught()  # This follows every test, whose timeout must not reach the next one.
    context.wait()


def current_stream(device: DeviceLike = None) -> Stream:
    return Stream(device)


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    return nullcontext()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


@untraced
def manual_seed(seed: int) -> None:
    generators.default(state.current).manual_seed(seed)


@untraced
def manual_seed_all(seed: int) -> None:
    for index in range(context.COUNT):
        generators.default(index).manual_seed(seed)


@untraced
def initial_seed() -> int:
    return generators.default(state.current).initial_seed()


@untraced
def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return generators.default(index_of(device)).get_state()


@untraced
def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    generators.default(index_of(device)).set_state(new_state)


@untraced
def memory_allocated(device: DeviceLike = None) -> int:
    return memory.ledgers[index_of(device)].used()


@untraced
def max_memory_allocated(device: DeviceLike = None) -> int:
    return memory.ledgers[index_of(device)].peak


@untraced
def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    memory.ledgers[index_of(device)].peak = memory_allocated(device)


def empty_cache() -> None:
    """Does nothing, because sim has no cache."""


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated
