"""Executes a test in new ranks, and records what they did."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from .. import _devices, _settings
from .._errors import UsageError
from .._lifecycle.guards.timeout import seconds_for
from .._lifecycle.recorder import Recorder
from .._lifecycle.requirements import missing_backend
from .._report.events import Event, Kind
from .._report.rerun import name_in_module
from .._variants.case import Case
from . import job as jobs
from . import rendezvous, wire
from .channel import Listener
from .diagnosis import diagnose
from .launcher import ServerLost, launcher_of
from .output import Relay
from .supervisor import Supervisor

DEFAULT_SECONDS = 300.0


def execute_in_ranks(test: Any, case: Case, recorder: Recorder) -> None:
    if (reason := _why_impossible(test, case)) is not None:
        recorder.add(Event(Kind.SKIP, reason=reason))
        return
    with (
        tempfile.TemporaryDirectory(prefix="torchtestkit-", ignore_cleanup_errors=True) as name,
        contextlib.closing(Listener()) as listener,
        rendezvous.host_store() as store_port,
    ):
        folder = Path(name)
        (folder / "shared").mkdir()
        job = _describe(test, case, listener, store_port)
        job.save(folder)
        supervisor, overdue = _supervise(job, folder, listener)
        for log in supervisor.logs:
            with contextlib.suppress(FileNotFoundError):
                log.stacks = jobs.rank_file(folder, log.rank, "stacks").read_text(errors="replace")
    for event in diagnose(test, supervisor.logs, overdue):
        recorder.add(event)
    recorder.body_ended = all(log.body_ended and log.exit_code == 0 for log in supervisor.logs)
    recorder.graphs = sum(log.graphs for log in supervisor.logs)


def _supervise(job: jobs.Job, folder: Path, listener: Listener) -> tuple[Supervisor, str | None]:
    launcher, relay = launcher_of(os.getpid()), Relay(folder, job.world_size)
    supervisor = Supervisor(*launcher.start(job, folder), listener, relay)
    try:
        return supervisor, supervisor.watch(job.seconds)
    finally:
        all_gone = False
        try:
            with contextlib.suppress(ServerLost):
                all_gone = supervisor.finish()
            relay.forward(final=True)
        finally:
            launcher.learn(supervisor.imported)
            if not all_gone:
                launcher.discard_server()


def _why_impossible(test: Any, case: Case) -> str | None:
    device, size = _devices.KNOWN[test.device_type], case.variant.world_size or 1
    if test.backend is None:
        return f"{device.type} has no collective backend"
    if device.one_per_rank and device.count() < size and str(device.backend) in test.backend:
        return f"needs {size} {device.type} devices, one per rank; found {device.count()}"
    if device.type == "cpu" and test.backend in (d.backend for d in _devices.ACCELERATORS):
        return f"the {test.backend} backend does not run on cpu"
    return next(missing_backend(test.backend), None)


def _describe(test: Any, case: Case, listener: Listener, store_port: int) -> jobs.Job:
    cls, size = type(test), case.variant.world_size or 1
    module = sys.modules.get(cls.__module__)
    file, name = getattr(module, "__file__", None), name_in_module(cls)
    if file is None or not os.path.isfile(file) or name is None:
        raise UsageError(
            f"{case.source}: ranks cannot import this class. Define it at the top level of a "
            "file, not inside a function or an interactive session."
        )
    spec = getattr(module, "__spec__", None)
    return jobs.Job(
        module=(spec.name if spec else jobs.SCRIPT)
        if cls.__module__ == "__main__"
        else cls.__module__,
        file=os.path.abspath(file),
        cls=name,
        test=case.name,
        world_size=size,
        device=test.device_type,
        backend=test.backend,
        auto_init=bool(test.auto_init),
        threads=max(1, torch.get_num_threads() // size),
        seconds=seconds_for(case) or DEFAULT_SECONDS,
        port=listener.port,
        token=listener.token,
        store_port=store_port,
        settings=dataclasses.asdict(_settings.current()),
        environ=dict(os.environ),
        cwd=os.getcwd(),
        path=[entry for entry in sys.path if isinstance(entry, str)],
        argv=list(map(str, sys.argv)),
        warning_filters=wire.encode_warning_filters(),
    )
