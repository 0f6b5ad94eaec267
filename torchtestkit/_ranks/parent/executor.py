"""Executes a test in child processes, as ranks or isolated, and records what the children did."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from pathlib import Path

from ... import _devices
from ..._base import descriptors
from ..._base.errors import caution
from ..._execution import gate, plugins
from ..._execution.guards.timeout import seconds_in_a_child
from ..._execution.in_process import check_switches
from ..._execution.interfaces import Ranks, Test
from ..._execution.recorder import Recorder
from ..._outcomes.evidence import Evidence
from ..._processes import janitor
from ..._processes.channel import Listener
from ..._processes.remote import START_SECONDS, ServerLost
from ..._processes.surroundings import Surroundings
from ..diagnosis.findings import blind_spots
from ..diagnosis.merge import diagnose
from ..diagnosis.rank_log import RankLog, name_ranks
from ..protocol import absl_flags, line_coverage, registrations, repeats, wire
from ..protocol.job import Group, Job, rank_file
from . import group, head_start, sharing, torchrun
from .connections import Connections
from .launcher import launcher_of
from .master_port import MasterPort
from .output import Relay
from .records import Records
from .supervisor import Supervisor
from .terminal import post_mortem
from .torchrun import Team


class InChildren:
    """Executes the tests that have ranks, and the tests that are marked `@isolated`."""

    def why_skipped(self, test: Test) -> str | None:
        reason = gate.why_skipped(test)
        if reason is None and (ranks := test.ranks()) is not None:
            return group.why_no_ranks(ranks, torchrun.team())
        return reason

    def execute(self, test: Test, recorder: Recorder) -> None:
        check_switches(test)
        execute_in_children(test, test.ranks(), recorder)


def execute_in_children(test: Test, ranks: Ranks | None, recorder: Recorder) -> None:
    """Runs `test` on `ranks` and records its events.

    With no ranks, one isolated process runs it.
    """
    team = torchrun.team() if ranks else None
    with contextlib.ExitStack() as stack:
        stack.enter_context(descriptors.shortage_explained())
        folder = stack.enter_context(janitor.temporary_folder())
        listener = stack.enter_context(contextlib.closing(Listener()))
        job, master = _describe(test, listener), None
        if ranks is not None:
            master = stack.enter_context(contextlib.closing(MasterPort(group.host_of(team))))
            job = _for_ranks(job, group.formed(ranks, folder, master, team), team)
        records = Records(folder, job.ranks, ranks.size if ranks else 1, team)
        logs = []
        if job.ranks:
            logs = _supervise(job, folder, listener, master, records, recorder, team)
        records.read()
        if team is not None:
            everyones = team.gather("logs", list(map(vars, logs)), job.seconds + 2 * START_SECONDS)
            logs = [RankLog(**log) for theirs in everyones for log in theirs]
            records.read()  # Every worker has now posted the whole of its rank's record.
    for text in blind_spots(records.ledger):
        caution(text, job.module.file)
    name = name_ranks if ranks else lambda _: "the isolated process"
    for event in diagnose(logs, records.ledger, name, test.failure_type):
        recorder.add(event)
    recorder.body_ended = all(log.body_ended and log.exit_code == 0 for log in logs)
    evidence = [Evidence(**log.evidence) for log in logs]
    recorder.evidence = max(evidence, key=lambda of_rank: of_rank.graphs)


def _supervise(
    job: Job,
    folder: Path,
    listener: Listener,
    master: MasterPort | None,
    records: Records,
    recorder: Recorder,
    team: Team | None,
) -> list[RankLog]:
    """Starts and watches this process's own ranks, and returns their logs."""
    launcher = launcher_of(os.getpid())
    relay = Relay(folder, job.ranks, labelled=job.group is not None)
    job.save(folder)
    all_gone, logs = False, [RankLog(rank) for rank in job.ranks]
    try:
        server, pids = launcher.start(job, folder)
        with contextlib.closing(Connections(server, listener, master)) as connections:
            own = dict(zip(job.ranks, pids, strict=True))
            supervisor = Supervisor(own, records, connections, relay, recorder.terminal, team)
            logs = supervisor.own
            try:
                supervisor.watch(job.seconds)
            finally:
                all_gone = supervisor.finish()
        if imported := launcher.learn(supervisor.imported):
            head_start.remember(job.module.file, imported)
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


def _describe(test: Test, listener: Listener) -> Job:
    """Returns the job of one isolated process, which `_for_ranks` can turn into a job for ranks."""
    address = test.address()
    plugins.load()
    imports = [*_devices.registrations.origins.values(), *registrations.modules_to_import()]
    return Job(
        test_id=test.id,
        module=address.module,
        holder=address.holder,
        front_end=address.front_end,
        session=address.session,
        case=test.case.name,
        imports=list(dict.fromkeys(imports)),
        registrations=registrations.describe(),
        ranks=[0],
        group=None,
        threads=sharing.threads_per_process(1),
        seconds=seconds_in_a_child(test.case),
        port=listener.port,
        token=listener.token,
        surroundings=Surroundings.of_this_process(),
        steps=repeats.noted(module.file for module in (*imports, address.module)),
        absl_flags=absl_flags.describe(),
        warning_filters=wire.encode_warning_filters(),
        coverage=line_coverage.options(),
        post_mortem=post_mortem.is_wanted,
    )


def _for_ranks(job: Job, group: Group, team: Team | None) -> Job:
    ranks = range(group.world_size)
    if team is not None:  # torchrun has shared the cores out already.
        return dataclasses.replace(job, ranks=list(ranks[team.rank :][:1]), group=group)
    job.surroundings.environ.update(
        sharing.visible_devices(_devices.KNOWN[group.device], group.world_size)
    )
    threads = sharing.threads_per_process(group.world_size)
    return dataclasses.replace(job, ranks=list(ranks), group=group, threads=threads)
