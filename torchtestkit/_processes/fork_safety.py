"""Says why this process must not fork ranks, if it must not."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import sys
import threading
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import control

if TYPE_CHECKING:
    from .._devices import Device

_CANARY_SECONDS = 60.0
_ENDING_SECONDS = 0.2

_of_drivers: set[str] = set()
"""Counting the GPUs has started these threads, as NVML does on recent drivers.

They do not rule a fork out: torch counts through NVML so that a fork can still use CUDA.
"""


def platform_hazard() -> str | None:
    if sys.platform != "linux":
        return f"forking is not safe on {sys.platform}"
    if not hasattr(os, "fork"):
        return "this Python cannot fork"
    return None if os.path.isdir("/proc/self/task") else "/proc is not mounted"


@dataclass(frozen=True)
class Footprint:
    threads: frozenset[str]
    """Native threads count too: a child with a used OpenMP pool hangs in its next operator."""
    streams: frozenset[str]
    """These files and sockets are open for reading. Children would share the position in each."""

    @classmethod
    def take(cls) -> Footprint:
        """Counts the GPUs, and notes what this process then has. No import is blamed for that."""
        from .. import _devices

        before = cls._now()
        for device in _devices.ACCELERATORS:
            if device.ships_with_torch:
                device.count()
        now = cls._now()
        _of_drivers.update(now.threads - before.threads)
        # Any other Python thread may hold a lock at the fork, however long it has been there.
        in_python = {str(thread.native_id) for thread in threading.enumerate()[1:]}
        return cls(now.threads - (in_python - _of_drivers), now.streams)

    @classmethod
    def _now(cls) -> Footprint:
        import fcntl

        streams = set()
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                mode, flags = os.fstat(int(name)).st_mode, fcntl.fcntl(int(name), fcntl.F_GETFL)
                if (stat.S_ISREG(mode) or stat.S_ISSOCK(mode)) and not flags & os.O_WRONLY:
                    streams.add(os.readlink(f"/proc/self/fd/{name}"))
        return cls(frozenset(os.listdir("/proc/self/task")), frozenset(streams))


def left_by_an_import(before: Footprint) -> str | None:
    """Returns what makes a fork unsafe, as the rest of a sentence about the latest import."""
    from .. import _devices

    now = Footprint._now()
    if now.threads - before.threads and _outlast_a_fork(now.threads - before.threads):
        return "starts threads"
    if opened := now.streams - before.streams:
        return f"keeps {min(opened)} open"
    for device in _devices.ACCELERATORS:
        if device.is_initialized():
            return f"initialises {device.type}"
    return None


def _outlast_a_fork(threads: frozenset[str]) -> bool:
    """OpenBLAS ends its pool before each fork, and starts another when it needs one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python objects to the threads.
        if (pid := os.fork()) == 0:
            os._exit(0)
    os.waitpid(pid, 0)
    return not have_ended(threads)


def have_ended(threads: Iterable[str]) -> bool:
    """The system may list a thread for a moment after it has been joined."""
    deadline, listed = time.monotonic() + _ENDING_SECONDS, set(threads)
    while (listed := listed & set(os.listdir("/proc/self/task"))) and time.monotonic() < deadline:
        time.sleep(0.001)
    return not listed


def hazard(before: Footprint, devices: Iterable[Device] | None = None) -> str | None:
    """Returns what makes a fork unsafe, like `left_by_an_import`, but also tries each device.

    By default those are the run's devices, and trying them settles which devices the run has.
    """
    from .. import _devices

    if found := left_by_an_import(before):
        return found
    for device in _devices.present_accelerators() if devices is None else devices:
        if not _usable_after_fork(device.name()):
            return f"makes {device.type} unusable after a fork"
    return None


def _usable_after_fork(device: str) -> bool:
    """Tries `device` in a forked process, which is the only way to know.

    Asking whether the device is available can spoil it, and so can triton's probe. After any
    backward pass on a machine with a GPU, autograd refuses to work in a fork.
    """
    import torch

    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with torch.inference_mode(False):
                x = torch.ones(1, device=device, requires_grad=True)
                (x * 2).sum().backward()
            x.item()
            os.write(writer, b"1")
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return bool(select.select([reader], [], [], _CANARY_SECONDS)[0] and os.read(reader, 1))
    finally:
        os.close(reader)
        control.kill(pid)
        os.waitpid(pid, 0)
