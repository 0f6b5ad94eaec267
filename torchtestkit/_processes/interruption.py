"""Interrupts the main thread at a deadline, where there is no signal to spare, as on Windows.

Only SIGINT wakes `time.sleep` there, and only a process itself can raise it without ending. So a
thread raises it, and the handler tells those signals from a real Ctrl-C.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from .watchdog import AGAIN

THREAD = "torchtestkit-timeout"

Handler = Callable[[int, FrameType | None], None]


@contextmanager
def from_a_thread(seconds: float, interrupt: Handler) -> Iterator[None]:
    """Calls `interrupt` in the main thread after `seconds`, and again until the block has ended."""
    has_ended, is_ours = threading.Event(), threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        if not is_ours.is_set():
            if before != signal.SIG_IGN:
                (before if callable(before) else signal.default_int_handler)(number, frame)
        else:
            is_ours.clear()
            if not has_ended.is_set():
                interrupt(number, frame)

    def ring() -> None:
        delay = min(seconds, threading.TIMEOUT_MAX)
        while not has_ended.wait(delay):
            if signal.getsignal(signal.SIGINT) is handle:  # The test may have set its own.
                is_ours.set()
                signal.raise_signal(signal.SIGINT)
            delay = AGAIN

    before = signal.signal(signal.SIGINT, handle)
    thread = threading.Thread(target=ring, name=THREAD, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, before)
