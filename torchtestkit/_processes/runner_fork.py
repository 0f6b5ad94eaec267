"""Forks a clean runner, and makes the fork like a fresh interpreter that has imported libraries.

That saves the warm process its own import of torch. The fork is made from a new thread, which is
all that the child has, so none of the runner's frames are on the child's stack.
"""

from __future__ import annotations

import _thread
import contextlib
import faulthandler
import gc
import importlib
import importlib._bootstrap
import logging
import os
import queue
import signal
import stat
import subprocess
import sys
import threading
import time
import traceback
import warnings
from types import ModuleType
from typing import IO, Any, NoReturn

from .._base.module_files import namespace_of
from . import cleanliness, control, exit_handlers, fork_safety
from .cleanliness import KIT

_forgotten: list[object] = []
"""These are kept from the garbage collector, whose finalizers would undo the runner's work."""


class Fork:
    """Has what the kit needs of `subprocess.Popen`, for a child that was forked."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.returncode is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # A test has waited for it.
                pid, status = self.pid, 0
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
            elif time.monotonic() >= deadline:
                raise subprocess.TimeoutExpired("the warm process", timeout)
            else:
                time.sleep(0.001)


def start(module: str, arguments: list[object], output: IO[bytes]) -> Fork | None:
    """Calls `main(*arguments)` of `module` in a fork. Returns `None` if a fork would not do."""
    if not cleanliness.is_clean() or any(map(_is_read_by_a_library, _descriptors())):
        return None
    others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
    forked: queue.SimpleQueue[int] = queue.SimpleQueue()

    def fork() -> None:
        pid = 0
        try:
            with contextlib.suppress(OSError):
                if (pid := os.fork()) == 0:
                    _become(module, arguments, output)
        finally:
            forked.put(pid)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python objects to the second thread.
        _thread.start_new_thread(fork, ())
        pid = forked.get()
    # OpenBLAS ends its pool at a fork. Any other thread may have been holding a lock.
    if pid and not fork_safety.have_ended(others):
        control.kill(pid)
        os.waitpid(pid, 0)
        return None
    return Fork(pid) if pid else None


def _descriptors() -> list[int]:
    return [number for number in map(int, os.listdir("/proc/self/fd")) if number > 2]


def _is_read_by_a_library(descriptor: int) -> bool:
    """Whether this process has opened a file or a socket, other than a temporary one or a log."""
    import fcntl

    with contextlib.suppress(OSError):
        status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
        is_named_file = stat.S_ISREG(status.st_mode) and status.st_nlink > 0
        is_standard = any(os.path.sameopenfile(descriptor, number) for number in range(3))
        is_own = not (os.get_inheritable(descriptor) or is_standard)
        return is_named_file and is_own and not flags & os.O_WRONLY
    return False


def _become(module: str, arguments: list[object], output: IO[bytes]) -> NoReturn:
    try:
        gc.freeze()
        os.setsid()
        exit_handlers.forget_inherited()
        _leave_the_runners_streams(output)
        _drop_the_runners_hooks()
        _forget_modules()
        importlib.import_module(module).main(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _leave_the_runners_streams(output: IO[bytes]) -> None:
    """Descriptors are kept open, on the null device, since objects here still own their numbers."""
    null, captured = os.open(os.devnull, os.O_RDWR), (sys.stdout, sys.stderr)
    for number in range(3):
        os.dup2(null, number)
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None:
            stream.flush()  # The runner will print this itself.
    for number in (1, 2):
        os.dup2(output.fileno(), number)
    for number in _descriptors():
        with contextlib.suppress(OSError):
            is_a_device = stat.S_ISCHR(os.fstat(number).st_mode) and not os.isatty(number)
            if not is_a_device:
                os.dup2(null, number, inheritable=False)
    os.close(null)
    _forgotten.extend([sys.stdin, *captured])
    sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
    streams = {id(old): new for old, new in zip(captured, (sys.stdout, sys.stderr), strict=True)}
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", [])[:]:
            if _is_pytests(handler):
                logger.removeHandler(handler)  # type: ignore[union-attr]
            elif id(vars(handler).get("stream")) in streams:
                handler.stream = streams[id(handler.stream)]


def _drop_the_runners_hooks() -> None:
    faulthandler.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.excepthook, sys.unraisablehook = sys.__excepthook__, sys.__unraisablehook__
    threading.excepthook = threading.__excepthook__
    sys.meta_path[:] = [finder for finder in sys.meta_path if not _is_pytests(finder)]
    if debugging := namespace_of("_pytest.debugging"):
        for set_trace, *_ in debugging["pytestPDB"]._saved[:1]:
            sys.modules["pdb"].set_trace = set_trace  # type: ignore[attr-defined]


def _is_pytests(value: object) -> bool:
    return type(value).__module__.startswith("_pytest.")


def _forget_modules() -> None:
    """Forgets the project, and the kit too, which holds the state of the runner's run."""
    names = {*cleanliness.project_modules(), "__main__"}
    for name in list(sys.modules):
        folders = namespace_of(name).get("__path__", ())
        is_a_bare_folder = type(folders).__name__ == "_NamespacePath"
        is_the_projects = is_a_bare_folder and any(map(cleanliness.is_of_the_project, folders))
        if is_the_projects or name.partition(".")[0] == KIT:
            names.add(name)
    _forgotten.extend(map(sys.modules.pop, names))
    sys.modules["__main__"] = ModuleType("__main__")
    sys.meta_path[:] = [f for f in sys.meta_path if not type(f).__module__.startswith(KIT)]
    # The runner's main thread was in the middle of some imports, and that thread is gone.
    bootstrap: Any = importlib._bootstrap
    bootstrap._module_locks.clear()
    sys.modules["torch"].__spec__._initializing = False  # type: ignore[union-attr]
