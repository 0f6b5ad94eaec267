"""Joins a rank to the other ranks of its test, whether the kit or the test makes the group."""

from __future__ import annotations

import os
import socket
import sys
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from ... import _devices
from ..._processes.channel import LOOPBACK
from ..protocol import stores
from ..protocol.job import Group, is_loopback
from .assignment import Place

# The supervisor's deadline explains more than torch's would, and can wait for a debugger.
_NO_TIMEOUT = timedelta(days=7)


def become_rank(group: Group, rank: int) -> Place:
    """Takes this rank's device, and makes the default group unless the test will make it."""
    device = _devices.KNOWN[group.device]
    device.serve_ranks(group.local_world_size)
    index = group.local_rank(rank) % device.count()
    device.set_index(index)
    _export_variables(group, rank)
    _wrap_handlers(group)
    if group.auto_init:
        # With `device_id=`, nccl would split subgroups off the default group. Every rank must take
        # part in a split, so `new_group(use_local_synchronization=True)` would hang.
        dist.init_process_group(group.backend, "env://", _NO_TIMEOUT, group.world_size, rank)
    return Place(rank, group.world_size, device.name(index), Path(group.shared_dir))


def hide_warnings() -> None:
    """Hides torch's advice to pass `device_id=`, from a test whose group the kit has made."""
    warnings.filterwarnings("ignore", r"barrier\(\): using the device under current context")
    warnings.filterwarnings("ignore", "No device id is provided via")  # Up to torch 2.8.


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
    # Otherwise nccl's watchdog may abort the rank after a device assert, before the rank reports.
    os.environ.setdefault("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0")
    for _, interface in socket.if_nameindex() if is_loopback(group.host) else ():
        if interface in ("lo", "lo0"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def _wrap_handlers(group: Group) -> None:
    """Sends a rendezvous at `MASTER_PORT` to the group's store, and leaves other ports to torch."""
    handlers = getattr(sys.modules["torch.distributed.rendezvous"], "_rendezvous_handlers", {})

    def handle(original: Callable[..., Any], url: str, **options: Any) -> Iterator[Any]:
        port = urlparse(url).port if url.startswith("tcp") else os.environ.get("MASTER_PORT")
        is_ours = str(port) == str(group.port)
        os.environ["TORCHELASTIC_USE_AGENT_STORE"] = str(is_ours)
        place = _place_in(url)
        if is_ours and place is not None:
            timeout = options.get("timeout") or dist.constants.default_pg_timeout
            yield _store_of_next_group(group, *place, timeout), *place
        else:
            yield from original(url, **options)

    for scheme in handlers.keys() & {"env", "tcp"}:
        handlers[scheme] = partial(handle, handlers[scheme])


def _place_in(url: str) -> tuple[int, int] | None:
    """Returns the rank and the size that `url` asks for. If one is missing, torch will say so."""
    names = ("rank", "world_size")
    given = {name: os.environ.get(name.upper()) for name in names if url.startswith("env")}
    given.update(parse_qsl(urlparse(url).query))
    rank, size = map(given.get, names)
    return (int(rank), int(size)) if rank and size else None


def _store_of_next_group(group: Group, rank: int, size: int, timeout: timedelta) -> Any:
    """Gives each group keys of its own, or it would find the addresses of an earlier group.

    Groups are counted for each size, since a process may sit out a group that is too small for it.
    """
    number = stores.open_store(group, "torchtestkit/joined").add(f"{size}/{rank}", 1)
    return stores.open_store(group, f"{size}/{number}", timeout)
