"""Joins a rank to the other ranks of its test, through the store that the parent hosts."""

from __future__ import annotations

import itertools
import os
import socket
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
import torch.distributed as dist

from ... import _devices
from ..._processes.channel import LOOPBACK
from ..protocol.job import Group, is_loopback
from . import progress
from .assignment import Place

# The supervisor's deadline explains more than torch's would, and can wait for a debugger.
_NO_TIMEOUT = timedelta(days=7)


def become_rank(group: Group, rank: int) -> Place:
    """Takes this rank's device, and makes the default group unless the test will make it."""
    device = _devices.KNOWN[group.device]
    index = group.local_rank(rank) % device.count()
    device.set_index(index)
    _export_variables(group, rank)
    _wrap_handlers(group)
    progress.start_recording()
    if group.auto_init:
        dist.init_process_group(
            group.backend,
            init_method="env://",
            rank=rank,
            world_size=group.world_size,
            timeout=_NO_TIMEOUT,
            device_id=torch.device(device.name(index)) if group.backend == "nccl" else None,
        )
    return Place(rank, group.world_size, device.name(index), Path(group.shared_dir))


def _export_variables(group: Group, rank: int) -> None:
    """Sets what torchrun sets, so that a library which initialises itself joins this test."""
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(group.local_rank(rank)),
        WORLD_SIZE=str(group.world_size),
        LOCAL_WORLD_SIZE=str(group.local_world_size),
        MASTER_ADDR=LOOPBACK if is_loopback(group.host) else group.host,
        MASTER_PORT=str(group.port),
        TORCHELASTIC_USE_AGENT_STORE="True",  # Rank 0 joins the store, rather than host one.
    )
    for _, interface in socket.if_nameindex() if is_loopback(group.host) else ():
        if interface in ("lo", "lo0"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def _wrap_handlers(group: Group) -> None:
    """Lets a test make its default group several times, or on a port of its own choosing."""
    module = sys.modules["torch.distributed.rendezvous"]
    handlers, attempts = getattr(module, "_rendezvous_handlers", {}), itertools.count()

    def handle(original: Callable[..., Any], url: str, **options: Any) -> Iterator[Any]:
        port = urlparse(url).port if url.startswith("tcp") else os.environ.get("MASTER_PORT")
        is_ours = str(port) == str(group.port)
        os.environ["TORCHELASTIC_USE_AGENT_STORE"] = str(is_ours)
        for store, rank, size in original(url, **options):
            # A second group would find the first group's addresses under the same keys.
            prefix = str(next(attempts) if is_ours else "")
            yield dist.PrefixStore(prefix, store), rank, size  # type: ignore[attr-defined]

    for scheme in handlers.keys() & {"env", "tcp"}:
        handlers[scheme] = partial(handle, handlers[scheme])
