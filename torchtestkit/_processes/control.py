"""Starts and ends child processes. Each child leads a process group that holds its descendants."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

from .surroundings import Surroundings

_PR_SET_CHILD_SUBREAPER = 36
_ORDER = "_TTK_ORDER"
_BOOT = f"""\
import importlib, json, os, sys
sys.path[:], module, arguments = json.loads(os.environ.pop({_ORDER!r}))
importlib.import_module(module).main(*arguments)
"""


def start_interpreter(
    module: str, arguments: list[object], surroundings: Surroundings, output: IO[bytes] | None
) -> subprocess.Popen[bytes]:
    """Starts an interpreter that calls `main(*arguments)` in `module`.

    The arguments stay off the command line, which is public.
    """
    order = json.dumps([surroundings.path, module, arguments])
    optimize = ["-" + "O" * sys.flags.optimize] if sys.flags.optimize else []
    return subprocess.Popen(
        [sys.executable, *optimize, "-c", _BOOT],
        env={**surroundings.environ, _ORDER: order},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def kill(pid: int) -> None:
    """Ends a process that has not been waited for, and its group."""
    kill_group(pid)
    with contextlib.suppress(OSError):  # Just after a fork, the process has no group yet.
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def kill_group(pid: int) -> None:
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def adopt_orphans() -> None:
    """On Linux, makes this process adopt orphans, such as processes that left a rank's group."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def own_children() -> set[int]:
    try:
        return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
    except OSError:
        return set()


def end_children(spared: set[int]) -> None:
    """Kills all children but the `spared`, repeatedly, since each death may leave more orphans."""
    deadline = time.monotonic() + 5
    while (children := own_children() - spared) and time.monotonic() < deadline:
        for pid in children:
            kill(pid)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.001)


def abort(pid: int) -> None:
    """Makes a rank write its stacks and die, even in native code that holds the GIL."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGABRT)
