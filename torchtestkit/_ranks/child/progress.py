"""Takes a rank's progress: where its test is, and what the test's thread is waiting for.

This runs on the kit's own thread while the test goes on, so it calls only functions that were
bound at import. `diagnosis/waits.py` works out what the facts mean.
"""

from __future__ import annotations

import os
import time
from _thread import get_ident, get_native_id
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os import O_RDONLY, close, read
from os import open as open_file
from sys import _current_frames
from threading import enumerate as threads
from time import process_time
from types import FrameType
from typing import Any

import torch.distributed as dist

from ..._devices.folders import TORCH
from ..._outcomes.tracebacks import is_plumbing
from ..._processes.channel import Message
from .places import users_place
from .recording import Recording

# The threads that these modules keep never call a process group, or run code that would.
_BYSTANDERS = ("tqdm.", "multiprocessing.queues", "torch._inductor.", "torch.utils.data._utils.")
_IDLE_WORKER = ("concurrent.futures.thread", "_worker")
# In these places C++ waits for calls on a caller's behalf, as in DDP's backward pass.
_WAITS_IN_CPP = tuple(
    TORCH + part for part in ("distributed", "autograd", "_ops", "futures", f"nn{os.sep}parallel")
)
_WAITS_FOR_THE_DISK = f"{TORCH}distributed{os.sep}checkpoint"


class Progress:
    def __init__(self) -> None:
        """Must be made on the test's thread."""
        self._thread = get_ident()
        self._work_done = _work_clock(self._thread)
        self._wait_channel = f"/proc/self/task/{get_native_id()}/wchan"

    def take(self, recording: Recording | None, *, finished: bool) -> Message:
        """An isolated process has no `recording`."""
        calls = recording.calls if recording else 0
        wait = recording.waits.get(self._thread) if recording else None
        frames = _current_frames()
        frame = frames.pop(self._thread)
        others = {ident for ident, other in frames.items() if _may_communicate(other)}
        lasting = {thread.ident for thread in threads() if not thread.daemon} if finished else set()
        file = frame.f_code.co_filename
        return {
            "calls": calls,
            "finished": finished,
            "alone": not others,
            "has_lasting_threads": bool(others & lasting),
            "waits_for_the_system": _waits_for_the_system(self._wait_channel),
            "wait": wait and vars(wait),
            "timeouts": _timeouts() if recording and not finished else {},
            "place": users_place(frame),
            "innermost": [file, frame.f_lineno or 0, frame.f_lasti],
            "inside": _library_of(file),
            "work_done": self._work_done(),
        }


def _library_of(file: str) -> str | None:
    if file.startswith(_WAITS_IN_CPP) and not file.startswith(_WAITS_FOR_THE_DISK):
        return "c10d"
    return "torch" if file.startswith(TORCH) or is_plumbing(file) else None


def _waits_for_the_system(wait_channel: str) -> bool:
    """Whether Linux says that a thread is asleep, or waits for a file, a socket or a process.

    A wait for a call in C++ is none of those: it is on a condition variable, and so in a futex.
    """
    with suppress(OSError):
        descriptor = open_file(wait_channel, O_RDONLY)
        try:
            kernel_function = read(descriptor, 256)
        finally:
            close(descriptor)
        return kernel_function not in (b"", b"0") and b"futex" not in kernel_function
    return False


def _may_communicate(innermost: FrameType) -> bool:
    """Whether another thread of this rank might call a process group while the test's waits."""
    if (innermost.f_globals.get("__name__"), innermost.f_code.co_name) == _IDLE_WORKER:
        return False
    frame: FrameType | None = innermost
    entry = __name__
    while frame is not None:
        if (module := str(frame.f_globals.get("__name__"))) != "threading":
            entry = module
        frame = frame.f_back
    is_the_kits = entry == f"{__package__}.link"
    return not (is_the_kits or entry.startswith(_BYSTANDERS))


def _timeouts() -> dict[str, float]:
    """Returns the timeout of each group in seconds, which a test may have changed at any time."""
    world: Any = dist.distributed_c10d._world
    found = {}
    for group, name in list(world.pg_names.items()):
        with suppress(AttributeError, RuntimeError, ValueError):  # A backend may have no options.
            backends = map(group._get_backend, group._device_types)
            found[name] = min(each.options._timeout for each in backends).total_seconds()
    return found


def _work_clock(thread: int) -> Callable[[], float]:
    """Returns a clock that stands still while `thread` is blocked."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime, time.pthread_getcpuclockid(thread))
    return lambda: round(process_time(), 1)  # A backend's idle threads do a little work too.
