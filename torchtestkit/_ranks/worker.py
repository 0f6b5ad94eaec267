"""A rank: runs one test with its fixtures, reports as it goes, and waits to be released."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import sys
import unittest
from pathlib import Path
from typing import Any, NoReturn

import torch

from .. import _devices
from .._errors import UsageError
from .._lifecycle.recorder import Recorder
from .._report.events import Event
from . import rendezvous, wire
from .channel import Channel
from .job import Job, rank_file

recorder: Recorder | None = None
"""In a rank, what its one test reports to."""


def main(folder_name: str, rank: int) -> NoReturn:
    global recorder
    folder, pid = Path(folder_name), os.getpid()
    _redirect_output(folder, rank)
    job = Job.load(folder)
    channel = Channel.connect(job.port, job.token, rank)

    def report(event: Event) -> None:
        if os.getpid() == pid:  # Not from a child that the test forked.
            channel.send(event=wire.encode(event))

    recorder = Recorder(on_event=report)
    loaded = set(sys.modules)
    try:
        test = _set_up(job, folder, rank)
        channel.send(ready=True)
        unittest.TestSuite([test]).run(recorder)
    except BaseException as error:
        recorder.raised(None, error)
    _flush()
    if os.getpid() == pid:
        imported = [name for name in list(sys.modules) if name not in loaded]
        channel.send(done=recorder.body_ended, graphs=recorder.graphs, imported=imported)
        # A rank that left early could break a peer's last collective or connection.
        channel.receive(timeout=None)
    # No teardown of the group, which hangs once a peer has died, and no wait for threads.
    os._exit(0)


def _set_up(job: Job, folder: Path, rank: int) -> unittest.TestCase:
    job.enter()
    cls = job.import_class()
    if not callable(getattr(cls, job.test, None)):
        raise UsageError(
            f"{job.cls}.{job.test} does not exist when a rank imports {job.file}. A test and "
            "its parameters must be the same on every import."
        )
    os.environ.pop("EXPECTTEST_ACCEPT", None)  # Several ranks would rewrite one file at once.
    rendezvous.export_variables(job, rank)
    torch.set_num_threads(job.threads)
    device = _devices.KNOWN[job.device]
    index = rank % device.count()
    device.set_index(index)
    cls.device, cls.rank, cls.world_size = device.name(index), rank, job.world_size
    cls.shared_dir = folder / "shared"
    if job.auto_init:
        rendezvous.join(job, rank, cls.device)
    wire.apply_warning_filters(job.warning_filters)
    test: unittest.TestCase = cls(job.test)
    return test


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
