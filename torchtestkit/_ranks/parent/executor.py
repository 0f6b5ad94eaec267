"""Executes a test in new processes, as ranks or isolated, and records what they did."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from ... import _devices, _settings
from ..._base import pytest_asserts
from ..._base.errors import UsageError
from ..._execution.guards.timeout import IN_A_CHILD, seconds_for
from ..._execution.recorder import Recorder
from ..._execution.requirements import missing_backend
from ..._outcomes.evidence import Evidence
from ..._outcomes.rerun import name_in_module
from ..._processes.channel import LOOPBACK, Listener
from ..._variants.case import Case
from ..child import loading, rendezvous
from ..diagnosis.merge import diagnose
from ..diagnosis.rank_log import RankLog, name_ranks
from ..protocol import line_coverage, wire
from ..protocol.job import Job, rank_file
from . import sharing, torchrun
from .connections import Connections
from .launcher import START_SECONDS, ServerLost, launcher_of
from .output import Relay
from .supervisor import Supervisor
from .torchrun import Team


def time_limit(case: Case) -> float:
    return seconds_for(case) or IN_A_CHILD


def why_no_ranks(test: Any, size: int) -> str | None:
    device, team = _devices.KNOWN[test.device_type], torchrun.team()
    limit = _settings.current().max_world_size
    if limit is not None and size > limit:
        return f"needs {size} ranks; TORCHTESTKIT_MAX_WORLD_SIZE is {limit}"
    if team is not None and size > team.size:
        return f"needs {size} ranks; this torchrun job has {team.size}"
    if test.backend is None:
        return f"{device.type} has no collective backend"
    here = size if team is None else _ranks_on_this_machine(team, size)
    if device.one_per_rank and device.count() < here and str(device.backend) in test.backend:
        return f"needs {here} {device.type} devices, one per rank; found {device.count()}"
    foreign = {other.backend for other in _devices.ACCELERATORS} - {device.backend}
    if device.type == "cpu" and test.backend in foreign:
        return f"the {test.backend} backend does not run on cpu"
    return next(missing_backend(test.backend), None)


def execute_apart(test: Any, case: Case, recorder: Recorder, wishes: Any = None) -> None:
    """`wishes` has the `device_type`, `backend` and `auto_init` of the ranks, if `test` has not."""
    size = case.variant.world_size
    team = torchrun.team() if size else None
    with contextlib.ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="torchtestkit-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(temporary))
        listener = stack.enter_context(contextlib.closing(Listener()))
        job = _describe(test, case, listener)
        if size is not None:
            job = _for_ranks(job, _form_group(wishes or test, size, folder, team, stack), team)
        logs = _supervise(job, folder, listener, recorder, team) if job.ranks else []
        if team is not None:
            everyones = team.gather("logs", list(map(vars, logs)), job.seconds + 2 * START_SECONDS)
            logs = [RankLog(**log) for theirs in everyones for log in theirs]
    for event in diagnose(test, logs, name_ranks if size else lambda _: "the isolated process"):
        recorder.add(event)
    recorder.body_ended = all(log.body_ended and log.exit_code == 0 for log in logs)
    evidence = [Evidence(**log.evidence) for log in logs]
    recorder.evidence = max(evidence, key=lambda of_rank: of_rank.graphs)


def _supervise(
    job: Job, folder: Path, listener: Listener, recorder: Recorder, team: Team | None
) -> list[RankLog]:
    """Returns the logs of this process's own ranks."""
    launcher = launcher_of(os.getpid())
    relay = Relay(folder, job.ranks, labelled=job.group is not None)
    size = job.group["world_size"] if job.group else 1
    job.save(folder)
    all_gone, logs = False, [RankLog(rank) for rank in job.ranks]
    try:
        server, pids = launcher.start(job, folder)
        with contextlib.closing(Connections(server, listener)) as connections:
            own = dict(zip(job.ranks, pids, strict=True))
            supervisor = Supervisor(size, own, connections, relay, recorder.terminal, team)
            logs = supervisor.own
            try:
                supervisor.watch(job.seconds)
            finally:
                all_gone = supervisor.finish()
        launcher.learn(supervisor.imported)
    except Exception as error:
        logs[0].halt = ("lost", str(error))
        if team is not None:
            team.post("log", vars(logs[0]))
        if not isinstance(error, ServerLost):
            raise
    finally:
        if not all_gone:
            launcher.discard_server()
        relay.forward(final=True)
    for log in logs:
        line_coverage.merge(rank_file(folder, log.rank, "coverage"))
        with contextlib.suppress(FileNotFoundError):
            log.stacks = rank_file(folder, log.rank, "stacks").read_text(errors="replace")
    return logs


def _ranks_on_this_machine(team: Team, size: int) -> int:
    return max(0, min(team.local_size, size - (team.rank - team.local_rank)))


def _form_group(
    test: Any, size: int, folder: Path, team: Team | None, stack: contextlib.ExitStack
) -> rendezvous.Group:
    host, shared = LOOPBACK if team is None else team.host, folder / "shared"
    shared.mkdir()
    leads = team is None or team.rank == 0
    port = stack.enter_context(rendezvous.host_store(host)) if leads else 0
    first, local_size = 0, size
    if team is not None:
        offers = team.gather("group", [port, str(shared)])
        first, local_size = team.rank - team.local_rank, _ranks_on_this_machine(team, size)
        # Worker 0's folder if this machine sees it, as on a shared file system.
        port, shared = offers[0][0], Path(offers[0 if os.path.isdir(offers[0][1]) else first][1])
    return rendezvous.Group(
        world_size=size,
        device=test.device_type,
        backend=test.backend,
        auto_init=bool(test.auto_init),
        host=host,
        port=port,
        shared_dir=str(shared),
        first_local_rank=first,
        local_world_size=local_size,
    )


def _for_ranks(job: Job, group: rendezvous.Group, team: Team | None) -> Job:
    ranks = range(group.world_size)
    if team is not None:  # torchrun has shared the cores out already.
        return dataclasses.replace(job, ranks=list(ranks[team.rank :][:1]), group=vars(group))
    visible = sharing.visible_devices(_devices.KNOWN[group.device], group.world_size)
    return dataclasses.replace(
        job,
        ranks=list(ranks),
        group=vars(group),
        threads=sharing.threads_per_process(group.world_size),
        environ=job.environ | visible,
    )


def _describe(test: Any, case: Case, listener: Listener) -> Job:
    """The job of one isolated process."""
    cls = type(test)
    module = sys.modules.get(cls.__module__)
    file, name = getattr(module, "__file__", None), name_in_module(cls)
    if module is None or file is None or not os.path.isfile(file) or name is None:
        raise UsageError(
            f"{case.source}: ranks cannot import this class. Define it at the top level of a "
            "file, not inside a function or an interactive session."
        )
    return Job(
        module=loading.name_for_children(module),
        file=os.path.abspath(file),
        pytest_asserts=pytest_asserts.are_rewritten(vars(module)),
        cls=name,
        test=case.name,
        ranks=[0],
        group=None,
        threads=sharing.threads_per_process(1),
        seconds=time_limit(case),
        port=listener.port,
        token=listener.token,
        settings=dataclasses.asdict(_settings.current()),
        device_origins=_devices.registrations.origins,
        environ=dict(os.environ),
        cwd=os.getcwd(),
        path=[entry for entry in sys.path if isinstance(entry, str)],
        argv=list(map(str, sys.argv)),
        warning_filters=wire.encode_warning_filters(),
        coverage=line_coverage.options(),
    )
