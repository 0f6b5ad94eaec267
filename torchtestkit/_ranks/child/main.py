"""A rank or an isolated process: runs one test with its fixtures, and reports as it goes."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import sys
import unittest
import warnings
from pathlib import Path
from typing import Any, NoReturn, cast

import torch

from ... import _devices
from ..._base.errors import UsageError
from ..._execution.recorder import Recorder
from ..._processes.channel import Channel
from ..protocol import line_coverage, wire
from ..protocol.job import Job, rank_file
from . import debugger, progress, rendezvous
from .link import Link
from .peers import StorePeers

recorder: Recorder | None = None
"""In a worker, what its one test reports to."""
test: unittest.TestCase | None = None


def main(folder_name: str, rank: int) -> NoReturn:
    global recorder, test
    folder = Path(folder_name)
    _redirect_output(folder, rank)
    job = Job.load(folder)
    link = Link(Channel.connect(job.port, job.token, rank))
    recorder = Recorder(on_event=lambda event: link.send(event=wire.encode(event)))
    loaded = set(sys.modules)
    try:
        test = _set_up(job, rank, link, recorder)
        with line_coverage.measured(job.coverage, rank_file(folder, rank, "coverage")):
            link.send(ready=True)
            unittest.TestSuite([test]).run(recorder)
    except BaseException as error:
        recorder.raised(None, error)
    _flush()
    if link.is_ours:
        link.finished = True
        imported = [name for name in list(sys.modules) if name not in loaded]
        link.send(
            done=recorder.body_ended,
            events=len(recorder.events),
            evidence=vars(recorder.evidence),
            imported=imported,
        )
        # A rank that left early could break a peer's last collective or connection.
        link.released.wait()
    # No teardown of the group, which hangs once a peer has died, and no wait for threads.
    os._exit(0)


def _set_up(job: Job, rank: int, link: Link, recorder: Recorder) -> unittest.TestCase:
    job.enter()
    cls = job.import_class()
    if not callable(getattr(cls, job.test, None)):
        raise UsageError(
            f"{job.cls}.{job.test} does not exist when a rank imports {job.file}. A test and "
            "its parameters must be the same on every import."
        )
    os.environ.pop("EXPECTTEST_ACCEPT", None)  # Only the kit may act on it, through claims.
    torch.set_num_threads(job.threads)
    if job.group is not None:
        group = rendezvous.Group(**job.group)
        _become_rank(cls, group, rank)
        recorder.peers = StorePeers(group, rank)
    debugger.install(link, "isolated" if job.group is None else f"rank {rank}")
    wire.apply_warning_filters(job.warning_filters)
    warnings.showwarning = lambda *shown, **_: link.send(warning=wire.encode_warning(*shown[:4]))
    return cast(unittest.TestCase, cls(job.test))


def _become_rank(cls: Any, group: rendezvous.Group, rank: int) -> None:
    device = _devices.KNOWN[group.device]
    index = group.local_rank(rank) % device.count()
    device.set_index(index)
    cls._ttk_become_rank(rank, group.world_size, device.name(index), Path(group.shared_dir))
    group.export_variables(rank)
    group.wrap_handlers()
    progress.start_recording()
    if group.auto_init:
        group.join(rank, cls.device)


def _redirect_output(folder: Path, rank: int) -> None:
    """To files, which unlike pipes never fill up and block a rank."""
    streams: list[tuple[Any, str]] = [(sys.__stdout__, "stdout"), (sys.__stderr__, "stderr")]
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for stream, kind in streams:
        descriptor = os.open(rank_file(folder, rank, kind), flags, 0o600)
        os.dup2(descriptor, stream.fileno())
        os.close(descriptor)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    faulthandler.enable(os.open(rank_file(folder, rank, "stacks"), flags, 0o600))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)  # What native code printed, which `os._exit` would drop.
