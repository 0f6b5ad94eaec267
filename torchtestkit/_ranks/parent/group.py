"""Decides whether this machine can give a test its ranks, and hosts the store where they meet."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch.distributed as dist

from ... import _devices, _settings
from ..._base import descriptors
from ..._execution.interfaces import Ranks
from ..._execution.requirements import missing_backend
from ..._processes.channel import LOOPBACK
from ..protocol.job import Group, is_loopback
from .torchrun import Team


def why_no_ranks(ranks: Ranks, team: Team | None) -> str | None:
    size, backend, device = ranks.size, ranks.backend, _devices.KNOWN[ranks.device_type]
    limit = _settings.current().max_world_size
    if limit is not None and size > limit:
        return f"needs {size} ranks; TORCHTESTKIT_MAX_WORLD_SIZE is {limit}"
    if team is not None and size > team.size:
        return f"needs {size} ranks; this torchrun job has {team.size}"
    if backend is None:
        return f"{device.type} has no collective backend"
    here = size if team is None else _ranks_on_this_machine(team, size)
    if device.one_per_rank and device.count() < here and str(device.backend) in backend:
        return f"needs {here} {device.type} devices, one per rank; found {device.count()}"
    foreign = {other.backend for other in _devices.ACCELERATORS} - {device.backend}
    if device.type == "cpu" and backend in foreign:
        return f"the {backend} backend does not run on cpu"
    return next(missing_backend(backend), None)


@contextmanager
def formed(ranks: Ranks, folder: Path, team: Team | None) -> Iterator[Group]:
    """Yields the group's description, while its store is up. Under torchrun, worker 0 hosts it."""
    host, shared = LOOPBACK if team is None else team.host, folder / "shared"
    shared.mkdir()
    with _hosted_store(host) if team is None or team.rank == 0 else nullcontext(0) as port:
        first, local_size = 0, ranks.size
        if team is not None:
            offers = team.gather("group", [port, str(shared)])
            first = team.rank - team.local_rank
            local_size = _ranks_on_this_machine(team, ranks.size)
            # Worker 0's folder is used if this machine sees it, as on a shared file system.
            sharer = 0 if os.path.isdir(offers[0][1]) else first
            port, shared = offers[0][0], Path(offers[sharer][1])
        yield Group(
            world_size=ranks.size,
            device=ranks.device_type,
            backend=str(ranks.backend),
            auto_init=ranks.auto_init,
            host=host,
            port=port,
            shared_dir=str(shared),
            first_local_rank=first,
            local_world_size=local_size,
        )


def _ranks_on_this_machine(team: Team, size: int) -> int:
    return max(0, min(team.local_size, size - (team.rank - team.local_rank)))


@contextmanager
def _hosted_store(host: str) -> Iterator[int]:
    """Hosts the ranks' store and yields its port.

    The store takes over a bound socket, so no other run can take the port first.
    """
    descriptors.require(14)  # The store's libuv aborts the process if it runs out of them.
    interface = LOOPBACK if is_loopback(host) else ""
    listener = socket.create_server((interface, 0), backlog=socket.SOMAXCONN)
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
