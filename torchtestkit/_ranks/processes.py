"""Starts and ends child processes, each the leader of a group that holds all that it starts."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import IO

_ORDER = "_TTK_ORDER"
_BOOT = f"""\
import importlib, json, os, sys
sys.path[:], module, arguments = json.loads(os.environ.pop({_ORDER!r}))
importlib.import_module(module).main(*arguments)
"""


def start_interpreter(
    module: str, arguments: list[object], environ: Mapping[str, str], output: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Calls `main(*arguments)` of a sibling module. They stay off the public command line."""
    path = [entry for entry in sys.path if isinstance(entry, str)]
    order = json.dumps([path, f"{__package__}.{module}", arguments])
    optimize = ["-" + "O" * sys.flags.optimize] if sys.flags.optimize else []
    return subprocess.Popen(
        [sys.executable, *optimize, "-c", _BOOT],
        env={**environ, _ORDER: order},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def kill(pid: int) -> None:
    """Ends a process that has not been waited for, and its group."""
    kill_group(pid)
    with contextlib.suppress(OSError):  # Just after a fork, it has no group yet.
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def kill_group(pid: int) -> None:
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def abort(pid: int) -> None:
    """Makes a rank write its stacks and die, even in native code that holds the GIL."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGABRT)
