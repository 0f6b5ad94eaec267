"""Fails a test that runs too long, and ends the process if the test cannot be interrupted."""

from __future__ import annotations

import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

from ... import _settings
from ..._outcomes.events import Timeout
from ..._processes import watchdog
from ..._variants import rules
from ..._variants.case import Case
from ..._variants.variant import Variant
from .. import running

IN_A_CHILD = 300.0
"""A test in a process that the kit has started gets this timeout by default, in seconds."""

_AGAIN = 2.0  # Seconds between interruptions, for a test or `tearDown` that goes on regardless.
_GRACE = 10.0  # The least time that native code gets to come back and be interrupted.
_NO_LIMIT = nullcontext()


_raised: list[Timeout] = []
"""This list holds the exceptions that have interrupted the running test so far."""


def has_expired() -> bool:
    return bool(_raised)


def seconds_for(case: Case) -> float | None:
    marks = case.rules(rules.Timeout)
    return marks[0].seconds if marks else _settings.current().timeout


def seconds_in_a_child(case: Case) -> float:
    return seconds_for(case) or IN_A_CHILD


def enforce_timeout(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    execution = running.current()
    if execution.seconds is None:
        return _NO_LIMIT
    case = execution.test.case
    return limited(f"{case.source.owner}.{case.name}", execution.seconds)


@contextmanager
def limited(test: str, seconds: float) -> Iterator[None]:
    text = f"The test ran longer than its timeout of {seconds:g} s."
    debugged = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal debugged
        if debugged or _in_debugger(frame):
            debugged = True
            watchdog.disarm()
            return
        _raised.append(Timeout(text + _other_threads()))
        raise _raised[-1]

    watchdog.arm(seconds + max(_GRACE, seconds), f"{test}: {text} It cannot be interrupted.")
    started = time.monotonic()
    try:
        with _alarm(seconds, interrupt):
            yield
    finally:
        watchdog.disarm()
        raised, _raised[:] = _raised[:], []
    # The test may have swallowed the interruption, or no alarm signal may be available.
    if raised:
        raise raised[0]
    if not debugged and time.monotonic() - started > seconds:
        raise Timeout(text)


@contextmanager
def _alarm(seconds: float, handler: signal._HANDLER) -> Iterator[None]:
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return
    started = time.monotonic()
    outer_handler = signal.signal(signal.SIGALRM, handler)
    outer_delay, outer_interval = signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer_handler or signal.SIG_DFL)
        if outer_delay:
            remaining = max(outer_delay - (time.monotonic() - started), 0.001)
            signal.setitimer(signal.ITIMER_REAL, remaining, outer_interval)


def _in_debugger(frame: FrameType | None) -> bool:
    frames = traceback.walk_stack(frame)
    return any(f.f_globals.get("__name__") in ("bdb", "pydevd") for f, _ in frames)


def _other_threads() -> str:
    frames = sys._current_frames()
    return "".join(
        f"\nThread {thread.name}:\n{''.join(traceback.format_stack(frames[thread.ident]))}"
        for thread in threading.enumerate()
        if thread is not threading.current_thread() and thread.ident in frames
    )
