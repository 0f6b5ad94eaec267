"""Keeps a test's deadline from another process, which native code in the test cannot hold up.

At the deadline the watchdog signals its parent, again and again. If that does not bring the test
back, the watchdog prints the parent's stacks and kills it. It uses signals that tests have no use
for, and leaves `SIGALRM` and the interval timers to the tests and to other plugins.
Windows has no such signals, so there `interruption.py` interrupts, and the watchdog only kills.

This file is also the watchdog's script, which uses the standard library alone.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import json
import math
import os
import queue
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path
from time import monotonic

if hasattr(signal, "SIGRTMAX"):
    INTERRUPT: int | None = signal.SIGRTMAX - 3
    """The signal that says that the deadline has passed, where the platform has one to spare."""
    _DUMP: int | None = signal.SIGRTMAX - 4
else:
    INTERRUPT, _DUMP = getattr(signal, "SIGURG", None), getattr(signal, "SIGINFO", None)
_CAN_ASK_FOR_STACKS = _DUMP is not None and hasattr(faulthandler, "register")

LOADING_SECONDS = 600.0  # A runner process gets this long to load its tests.
TEST_SECONDS = 300.0  # The default timeout of a test in a process that the kit has started.
AGAIN = 2.0  # Seconds between interruptions, for a test or `tearDown` that goes on regardless.
_DUMP_SECONDS = 1.0  # The parent gets this long to write its stacks.

_process: subprocess.Popen[bytes] | None = None
_owner = 0
_stderr = 2


def report_to(descriptor: int) -> None:
    """Redirects the last words, for a runner that captures descriptor 2 and would lose them."""
    global _stderr
    _stderr = descriptor


def arm(interrupt_in: float | None, kill_in: float, message: str) -> None:
    """Replaces the deadlines, which are in seconds from now. `INTERRUPT` must have a handler."""
    global _process, _owner
    if _process is None or _owner != os.getpid() or _process.poll() is not None:
        _owner, dump = os.getpid(), _DUMP if _CAN_ASK_FOR_STACKS else None
        _process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, json.dumps([_owner, INTERRUPT, dump])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=_stderr,
            bufsize=0,
            start_new_session=True,
        )
        atexit.register(_close, _process)
        if dump is not None and _process.stdin is not None:
            faulthandler.register(dump, _process.stdin)  # The stacks go to the watchdog.
    _send([interrupt_in, kill_in, message])
    if not _CAN_ASK_FOR_STACKS and _process.stdin is not None:
        # With no signal to ask for them, the stacks are sent unasked, just before the kill.
        faulthandler.dump_traceback_later(kill_in + _DUMP_SECONDS / 3, file=_process.stdin)


def arm_for_loading() -> None:
    arm(None, LOADING_SECONDS, f"Loading the tests took over {LOADING_SECONDS:g} s.")


def disarm() -> None:
    _send([None, None, ""])
    if not _CAN_ASK_FOR_STACKS:
        faulthandler.cancel_dump_traceback_later()


def _send(order: list[object]) -> None:
    if _process is not None and _process.stdin is not None:
        with contextlib.suppress(OSError):
            _process.stdin.write(f"\n{json.dumps(order)}\n".encode())


def _close(process: subprocess.Popen[bytes]) -> None:
    if _owner == os.getpid():
        process.kill()
        process.communicate()


def _watch(parent: int, interrupt: int | None, dump: int | None) -> None:
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        for line in sys.stdin:
            lines.put(line.rstrip("\n"))
        os._exit(0)

    def send(number: int | None) -> None:
        if os.name == "posix" and os.getppid() != parent:
            os._exit(0)  # The parent is gone, and a child of its own kept the pipe open.
        if number is not None:
            os.kill(parent, number)

    threading.Thread(target=read, daemon=True).start()
    interrupt_at, kill_at, message = math.inf, math.inf, ""
    stacks: list[str] | None = None
    while (now := monotonic()) < kill_at or stacks is None:
        if now >= kill_at:
            # This signal may wake the test up. An order then arrives, and spares the parent.
            send(dump)
            interrupt_at, kill_at, stacks = math.inf, now + _DUMP_SECONDS, []
        elif now >= interrupt_at:
            send(interrupt)
            interrupt_at = now + AGAIN
        with contextlib.suppress(queue.Empty):
            line = lines.get(timeout=min(interrupt_at, kill_at, now + 60) - now)
            if line.startswith("["):
                (*delays, message), stacks = json.loads(line), None
                interrupt_at, kill_at = (math.inf if s is None else monotonic() + s for s in delays)
            elif stacks is not None:
                stacks.append(line)

    with_source = runpy.run_path(str(Path(__file__).parents[1] / "_base/stacks.py"))["with_source"]
    last_words = [f"\nTimeout: {message} Ending the process.", *map(with_source, stacks)]
    with contextlib.suppress(OSError):  # A closed stream must not spare the parent.
        print(*last_words, sep="\n", file=sys.stderr, flush=True)
    send(getattr(signal, "SIGKILL", signal.SIGTERM))


if __name__ == "__main__":
    _watch(*json.loads(sys.argv[1]))
