"""Forks a clean runner, and makes the fork like a fresh interpreter that has imported libraries.

That saves the warm process its own import of torch. The fork is made from a new thread, which is
all that the child has, so none of the runner's frames are on the child's stack. That thread is
given what libraries have left in the runner's thread.
"""

from __future__ import annotations

import _thread
import contextlib
import contextvars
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
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import IO, Any

from .._base.module_files import namespace_of
from .._base.subclasses import with_subclasses
from . import cleanliness, control, exit_handlers, fork_safety
from .cleanliness import KIT

_UNLIMITED_STACK = 256 << 20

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
    if not cleanliness.is_clean() or _a_library_holds_a_descriptor():
        return None
    others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
    forked: queue.SimpleQueue[int] = queue.SimpleQueue()
    thread_locals = [(local, _values_in(local).copy()) for local in _thread_locals()]

    def prepare() -> list[object]:
        _become_fresh(output, thread_locals)
        return arguments

    def fork() -> None:
        pid = 0
        try:
            with contextlib.suppress(OSError):
                pid = control.start_fork(module, prepare)
        finally:
            forked.put(pid)

    with warnings.catch_warnings(), _stack_of_a_main_thread():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python objects to the second thread.
        _thread.start_new_thread(contextvars.copy_context().run, (fork,))
        pid = forked.get()
    # OpenBLAS ends its pool at a fork. Any other thread may have been holding a lock.
    if pid and not fork_safety.have_ended(others):
        control.kill(pid)
        os.waitpid(pid, 0)
        return None
    return Fork(pid) if pid else None


def _thread_locals() -> list[threading.local]:
    classes = with_subclasses(threading.local)
    return [each for each in gc.get_referrers(*classes) if issubclass(type(each), threading.local)]


def _values_in(local: threading.local) -> dict[str, Any]:
    """Returns the calling thread's values, whatever a subclass has overridden."""
    return threading.local.__getattribute__(local, "__dict__")  # type: ignore[no-any-return]


@contextlib.contextmanager
def _stack_of_a_main_thread() -> Iterator[None]:
    """A new thread's stack is as large as `ulimit -s` says, but only 2 MB if that is unlimited."""
    import resource

    is_unlimited = resource.getrlimit(resource.RLIMIT_STACK)[0] == resource.RLIM_INFINITY
    usual = threading.stack_size(_UNLIMITED_STACK if is_unlimited else 0)
    try:
        yield
    finally:
        threading.stack_size(usual)


def _descriptors() -> list[int]:
    return [number for number in map(int, os.listdir("/proc/self/fd")) if number > 2]


def _a_library_holds_a_descriptor() -> bool:
    """Whether this process has opened something that the fork could neither share nor do without.

    pytest's copies of the standard streams, its temporary files and any log do not count.
    """
    import fcntl

    sockets, pipe_ends = set(), set()
    for number in _descriptors():
        with contextlib.suppress(OSError):
            status, access = os.fstat(number), fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
            if os.get_inheritable(number) or any(os.path.sameopenfile(number, n) for n in range(3)):
                continue
            if stat.S_ISSOCK(status.st_mode):
                sockets.add(status.st_ino)
            elif stat.S_ISFIFO(status.st_mode):
                pipe_ends.add((status.st_ino, access))
            elif status.st_nlink and not (stat.S_ISCHR(status.st_mode) or _is_a_log(number)):
                return True
    has_both_ends = len(pipe_ends) > len(dict(pipe_ends))
    return has_both_ends or len(sockets) > 1  # The kit listens for the fork on one socket.


def _is_a_log(descriptor: int) -> bool:
    import fcntl

    is_for_writing = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_WRONLY
    return bool(is_for_writing) and stat.S_ISREG(os.fstat(descriptor).st_mode)


def _become_fresh(
    output: IO[bytes], thread_locals: list[tuple[threading.local, dict[str, Any]]]
) -> None:
    gc.freeze()
    threading.stack_size(0)
    for local, values in thread_locals:
        _values_in(local).update(values)
    exit_handlers.forget_inherited()
    _leave_the_runners_streams(output)
    _drop_the_runners_hooks()
    _forget_modules()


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
            if not (is_a_device or _is_a_log(number)):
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
