"""A rank or an isolated process starts here, runs one test, and reports events as they happen."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch

from ..._base import descriptors, paths
from ..._compile import dynamo
from ..._execution.recorder import Recorder
from ..._processes import control, exit_handlers, libraries
from ..._processes.channel import Channel
from ..protocol import absl_flags, line_coverage, wire
from ..protocol.job import Job, rank_file
from . import debugger, loading, recording, rendezvous
from .assignment import Assignment
from .link import Link
from .peers import StorePeers


def main(folder_name: str, rank: int) -> NoReturn:
    folder = Path(folder_name)
    stacks = _redirect_output(folder, rank)
    job = Job.load(folder)
    link = Link(Channel.connect(job.port, job.token, rank))
    report = partial(debugger.report_after_a_post_mortem, link) if job.post_mortem else link.report
    recorder = Recorder(on_event=report)
    loaded = len(sys.modules)
    try:
        run = _set_up(job, folder, rank, link, recorder)
        with line_coverage.measured(job.coverage, rank_file(folder, rank, "coverage")):
            link.send(ready=True)
            control.expect_abort(job.seconds, stacks)
            run()
    except BaseException as error:
        recorder.raised(error)
    descriptors.flush_output()
    if link.is_ours:
        link.finish(
            done=recorder.body_ended,
            events=len(recorder.events),
            evidence=vars(recorder.evidence),
            imported=libraries.imported_since(loaded),
        )
        with contextlib.suppress(Exception):  # The verdict stands, whatever the test has broken.
            exit_handlers.remove_temporary_files(seconds=2)
    # The group is not destroyed, since that hangs once a peer has died. Threads are not waited for.
    os._exit(0)


def rehearse(job: Job) -> None:
    """Does once, in the server, work that torch and Python then remember in every rank."""
    with warnings.catch_warnings():
        wire.apply_warning_filters(job.warning_filters)
        rendezvous.hide_warnings()
    paths.dotted(job.module.file)
    descriptors.flush_output()
    if job.group is not None:
        recording.install()


def _set_up(
    job: Job, folder: Path, rank: int, link: Link, recorder: Recorder
) -> Callable[[], None]:
    """Makes this process ready for its test, and returns the call that runs the test."""
    job.surroundings.enter()
    holder, front_end = loading.import_holder(job), importlib.import_module(job.front_end)
    os.environ.pop("EXPECTTEST_ACCEPT", None)  # Only the kit may accept output, through claims.
    absl_flags.adopt(job.absl_flags)
    torch.set_num_threads(job.threads)
    dynamo.limit_workers(job.threads)
    place = None
    if job.group is not None:
        link.recording = recording.Recording(
            rank_file(folder, rank, "record"), rank, job.group.world_size
        )
        place = rendezvous.become_rank(job.group, rank)
        recorder.peers = StorePeers(job.group, rank)
    debugger.install(link, "isolated" if job.group is None else f"rank {rank}")
    wire.apply_warning_filters(job.warning_filters)
    if job.group is not None and job.group.auto_init:
        rendezvous.hide_warnings()
    warnings.showwarning = lambda *shown, **_: link.send(warning=wire.encode_warning(*shown[:4]))
    return partial(front_end.run_in_child, holder, Assignment(job, place, recorder))


def _redirect_output(folder: Path, rank: int) -> int:
    """Sends the rank's output to files, which unlike pipes never fill up and block the rank.

    Returns the descriptor of the file for its stacks.
    """
    streams: list[tuple[Any, str]] = [(sys.__stdout__, "stdout"), (sys.__stderr__, "stderr")]
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for stream, kind in streams:
        descriptor = os.open(rank_file(folder, rank, kind), flags, 0o600)
        os.dup2(descriptor, stream.fileno())
        os.close(descriptor)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    faulthandler.enable(stacks := os.open(rank_file(folder, rank, "stacks"), flags, 0o600))
    return stacks
