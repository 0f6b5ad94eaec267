"""How the ranks of one test find each other: through a store that the parent hosts on loopback."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from .channel import LOOPBACK
from .job import Job


@contextmanager
def host_store() -> Iterator[int]:
    """Yields its port. The store takes over a bound socket, so no other run can come between."""
    listener = socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    store = dist.TCPStore(  # type: ignore[attr-defined]
        LOOPBACK,
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=os.name == "posix",
    )
    try:
        yield port
    finally:
        del store


def export_variables(job: Job, rank: int) -> None:
    """Those that torchrun sets, so that a library which initialises itself joins this test."""
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(job.world_size),
        LOCAL_WORLD_SIZE=str(job.world_size),
        MASTER_ADDR=LOOPBACK,
        MASTER_PORT=str(job.store_port),
        TORCHELASTIC_USE_AGENT_STORE="True",  # Rank 0 joins the store, rather than host one.
    )
    for _, interface in socket.if_nameindex():
        if interface in ("lo", "lo0"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def join(job: Job, rank: int, device: str) -> None:
    dist.init_process_group(
        job.backend,
        init_method="env://",
        rank=rank,
        world_size=job.world_size,
        timeout=timedelta(seconds=job.seconds + 600),  # The parent's deadline explains more.
        device_id=torch.device(device) if job.backend == "nccl" else None,
    )
