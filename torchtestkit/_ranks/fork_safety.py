"""Says why this process must not fork ranks, if it must not."""

from __future__ import annotations

import os
import select
import sys
import threading

from . import processes

_CANARY_SECONDS = 60.0


def platform_hazard() -> str | None:
    return None if sys.platform == "linux" else f"forking is not safe on {sys.platform}"


def thread_count() -> int:
    """Native threads too: a child that inherits a used OpenMP pool hangs in its next operator."""
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return threading.active_count()


def hazard(threads_before: int) -> str | None:
    """What an import did to this process, as the rest of a sentence about that import."""
    from .. import _devices

    if thread_count() > threads_before or threading.active_count() > 1:
        return "starts threads"
    for device in _devices.ACCELERATORS:
        if device.is_initialized():
            return f"initialises {device.type}"
    for device in _devices.present_accelerators():
        if not _usable_after_fork(device.name()):
            return f"makes {device.type} unusable after a fork"
    return None


def _usable_after_fork(device: str) -> bool:
    """Even asking whether a device is available can spoil it, so only a trial can tell."""
    import torch

    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            torch.ones(1, device=device).item()
            os.write(writer, b"1")
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return bool(select.select([reader], [], [], _CANARY_SECONDS)[0] and os.read(reader, 1))
    finally:
        os.close(reader)
        processes.kill(pid)
        os.waitpid(pid, 0)
