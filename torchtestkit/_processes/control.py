"""Starts and ends child processes. Each child leads a process group that holds its descendants."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import importlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO

from . import boot, janitor
from .surroundings import Surroundings

WORKER = "_TTK_WORKER"
"""This variable tells a worker of `run -j` its number and the count, as in `0/2`."""

_PR_SET_CHILD_SUBREAPER = 36
_ORPHANS_SECONDS = 5.0
# These programs remove a dead process's shared memory or folders, and then end by themselves.
_TIDIERS = ("torch_shm_manager", "multiprocessing.resource_tracker", janitor.__file__)


def cores() -> int:
    """Returns how many cores this process may use, which in a container may be fewer than all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def python() -> list[str]:
    """Returns the command for an interpreter with the flags that this one has, such as `-bb`."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    for name, value in sys._xoptions.items():  # That function knows only some of these.
        option = name if value is True else f"{name}={value}"
        flags += [] if option in flags else ["-X", option]
    return [sys.executable, *flags]


def start_interpreter(
    module: str, arguments: list[object], surroundings: Surroundings, output: IO[bytes] | None
) -> subprocess.Popen[bytes]:
    """Starts an interpreter that calls `main(*arguments)` in `module`.

    The arguments stay off the command line, which is public.
    """
    order = json.dumps([surroundings.path, surroundings.pinned, module, arguments])
    return subprocess.Popen(
        [*python(), boot.__file__],
        env={**surroundings.environ, boot.ORDER: order},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def start_fork(module: str, prepare: Callable[[], Sequence[object]]) -> int:
    """Forks the leader of a new session, and returns its pid.

    The child calls `prepare`, and passes what that returns to `main` in `module`. Whatever happens,
    the child never returns to the caller.
    """
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        arguments = prepare()
        importlib.import_module(module).main(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def kill(pid: int) -> None:
    """Ends a process that has not been waited for, and its group."""
    kill_group(pid)
    kill_alone(pid)  # Just after a fork, the process has no group yet.


def kill_alone(pid: int) -> None:
    """Ends one process, and leaves its descendants to the process that started it."""
    with contextlib.suppress(OSError):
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
    """Returns an empty set where the system does not list them."""
    try:
        return set(map(int, _children_file().read_bytes().split()))
    except OSError:
        return set()


def _children_file() -> Path:
    return Path(f"/proc/self/task/{os.getpid()}/children")


def end_descendants_of(pid: int) -> None:
    """Ends the group of a child that has ended, but for the programs that tidy up after it."""
    if not _children_file().exists():
        kill_group(pid)
    _kill_while(lambda: {c for c in own_children() if _group_of(c) == pid and not _tidies(c)})


def end_children(spared: set[int]) -> None:
    """Kills all children but the `spared`, and those that are tidying up after a dead one."""
    _kill_while(lambda: {child for child in own_children() - spared if not _tidies(child)})


def end_children_for_good(spared: set[int], tidiers: Sequence[str] = ()) -> None:
    """Kills all children but the `spared`. Those that tidy up get a few seconds to end first.

    A child also counts as tidying up if its command line holds one of the `tidiers`.
    """
    deadline = time.monotonic() + _ORPHANS_SECONDS - 1
    while own_children() - spared and time.monotonic() < deadline:
        _kill_while(lambda: {c for c in own_children() - spared if not _tidies(c, tidiers)})
        time.sleep(0.005)
    _kill_while(lambda: own_children() - spared)


def reap(pids: Iterable[int]) -> None:
    """Takes the status of those of these children that have ended, so that no zombie is left."""
    for pid in pids:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def _kill_while(find: Callable[[], set[int]]) -> None:
    """Repeats, since each death may hand this process more orphans."""
    deadline = time.monotonic() + _ORPHANS_SECONDS
    while (children := find()) and time.monotonic() < deadline:
        for pid in children:
            kill_alone(pid)
        time.sleep(0.001)
        reap(children)


def _group_of(pid: int) -> int | None:
    with contextlib.suppress(OSError, AttributeError):
        return os.getpgid(pid)
    return None


def _tidies(pid: int, more: Sequence[str] = ()) -> bool:
    with contextlib.suppress(OSError):
        command = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes())
        return any(name in command for name in (*_TIDIERS, *more))
    return False


def expect_abort(seconds: float, stacks: int) -> None:
    """On Windows, where `abort` gives a process no say, writes the stacks just before it is due."""
    if not hasattr(faulthandler, "register"):
        faulthandler.dump_traceback_later(max(seconds - 0.25, seconds / 2), file=stacks)


def abort(pid: int) -> None:
    """Makes a rank write its stacks and die, even in native code that holds the GIL."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGABRT)
