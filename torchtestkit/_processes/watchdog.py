"""Enforces a hard deadline from another process, since a signal handler waits for native code.

This file is also the watchdog process, which runs as a script on the standard library alone.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time

_process: subprocess.Popen[bytes] | None = None
_owner = 0
_stderr = 2


def report_to(descriptor: int) -> None:
    """Sends the watchdog's last words to `descriptor`, for a runner that captures descriptor 2."""
    global _stderr
    _stderr = descriptor


def arm(seconds: float, message: str) -> None:
    global _process, _owner
    if _process is None or _owner != os.getpid() or _process.poll() is not None:
        if not faulthandler.is_enabled():
            faulthandler.enable(_stderr)
        _owner = os.getpid()
        _process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(_owner)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=_stderr,
            bufsize=0,
            start_new_session=True,
        )
        atexit.register(_close, _process)
    _send([seconds, message])


def disarm() -> None:
    _send([None, ""])


def _send(order: list[object]) -> None:
    if _process is not None and _process.stdin is not None:
        with contextlib.suppress(BrokenPipeError):
            _process.stdin.write(json.dumps(order).encode() + b"\n")


def _close(process: subprocess.Popen[bytes]) -> None:
    if _owner == os.getpid():
        process.kill()
        process.communicate()


def _watch(parent: int) -> None:
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        for line in sys.stdin:
            orders.put(line)
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    seconds, message = None, ""
    with contextlib.suppress(queue.Empty):
        while True:
            seconds, message = json.loads(orders.get(timeout=seconds))
    if os.name == "posix" and os.getppid() != parent:
        return  # The parent is gone, and one of its other children has kept the pipe open.
    print(f"\nTimeout: {message} Ending the process.", file=sys.stderr, flush=True)
    os.kill(parent, signal.SIGABRT)  # faulthandler answers with every thread's stack.
    time.sleep(3)
    if os.name == "posix" and os.getppid() == parent:
        os.kill(parent, signal.SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
