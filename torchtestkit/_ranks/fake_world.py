"""Provides a process group of any size in one process, on torch's fake backend."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from .. import _devices
from .._base.errors import UsageError


@contextmanager
def fake_world(*, rank: int, world_size: int) -> Iterator[None]:
    """Makes this process look like one rank of many, to test code that depends on the rank.

    Collectives return at once and exchange nothing: shapes are right, and values are not. The
    process must not have a default group already.

    Args:
        rank: The rank to play, from 0 to `world_size - 1`.
        world_size: The number of ranks that the default group seems to have.

    Example:
        with fake_world(rank=3, world_size=64):
            assert (dist.get_rank(), dist.get_world_size()) == (3, 64)
    """
    if not (type(rank) is type(world_size) is int and 0 <= rank < world_size):
        raise UsageError(
            f"fake_world(rank={rank!r}, world_size={world_size!r}) needs integers with "
            "0 <= rank < world_size."
        )
    if dist.is_initialized():
        raise UsageError(
            "fake_world() needs a process with no default group. Use it in a TestCase or a "
            "DeviceTestCase, and not inside another fake_world()."
        )
    register_fake_backend()
    store = dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group("fake", store=store, rank=rank, world_size=world_size)
    try:
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


@functools.cache
def register_fake_backend() -> None:
    """Registers the fake backend, which torch registers only in `torch.testing._internal`."""
    group: Any = torch._C._distributed_c10d.FakeProcessGroup
    make = getattr(group, "_create_internal", group)  # Up to torch 2.8, the constructor is used.
    dist.Backend.register_backend(
        "fake",
        lambda store, rank, size, timeout: make(rank, size),
        devices=list(_devices.KNOWN),
    )
