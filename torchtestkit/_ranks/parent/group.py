"""Decides whether this machine can give a test its ranks, and says where they meet."""

from __future__ import annotations

import os
from pathlib import Path

from ... import _devices, _settings
from ..._execution.interfaces import Ranks
from ..._processes.channel import LOOPBACK
from ..protocol.job import Group
from .backends import why_not_served
from .master_port import MasterPort
from .torchrun import Team


def why_no_ranks(ranks: Ranks, team: Team | None) -> str | None:
    size, limit = ranks.size, _settings.current().max_world_size
    if limit is not None and size > limit:
        return f"needs {size} ranks; TORCHTESTKIT_MAX_WORLD_SIZE is {limit}"
    if team is not None and size > team.size:
        return f"needs {size} ranks; this torchrun job has {team.size}"
    here = size if team is None else _ranks_on_this_machine(team, size)
    return why_not_served(ranks.backend, _devices.KNOWN[ranks.device_type], here)


def host_of(team: Team | None) -> str:
    return LOOPBACK if team is None else team.host


def formed(ranks: Ranks, folder: Path, master: MasterPort, team: Team | None) -> Group:
    """Returns the group's description. Under torchrun, the store and the port are worker 0's."""
    (folder / "shared").mkdir()
    port, first, local_size = master.number, 0, ranks.size
    is_one_machine = team is None or team.local_size == team.size
    if team is not None:
        if team.rank == 0 and not is_one_machine:
            master.serve()
        offers = team.gather("group", [port, str(folder)])
        first = team.rank - team.local_rank
        local_size = _ranks_on_this_machine(team, ranks.size)
        # Worker 0's folder is used if this machine sees it, as on a shared file system.
        sharer = 0 if os.path.isdir(offers[0][1]) else first
        port, folder = offers[0][0], Path(offers[sharer][1])
    return Group(
        world_size=ranks.size,
        device=ranks.device_type,
        backend=str(ranks.backend),
        auto_init=ranks.auto_init,
        host=host_of(team),
        port=port,
        store_file=str(folder / "store") if is_one_machine else None,
        shared_dir=str(folder / "shared"),
        first_local_rank=first,
        local_world_size=local_size,
    )


def _ranks_on_this_machine(team: Team, size: int) -> int:
    return max(0, min(team.local_size, size - (team.rank - team.local_rank)))
