"""Fails a test that runs too long, and ends the process if the test cannot be interrupted."""

from __future__ import annotations

import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from time import monotonic  # It is bound now, because a test may mock it.
from types import FrameType

from ... import _settings
from ..._outcomes.events import Timeout
from ..._processes import interruption, watchdog
from ..._variants import rules
from ..._variants.case import Case
from ..._variants.variant import Variant
from .. import running
from ..plugins import IDLE

_GRACE = 10.0  # The least time that native code gets to come back and be interrupted.


@dataclass(eq=False)
class _Deadline:
    test: str
    seconds: float
    at: float
    can_interrupt: bool
    is_debugged: bool = False
    raised: list[Timeout] = field(default_factory=list)

    @property
    def text(self) -> str:
        return f"The test ran longer than its timeout of {self.seconds:g} s."


_deadlines: list[_Deadline] = []
"""The last one is in force. There are several if a test runs another test."""


def has_expired() -> bool:
    return bool(_deadlines and _deadlines[-1].raised)


def seconds_for(case: Case) -> float | None:
    marks = case.rules(rules.Timeout)
    return marks[0].seconds if marks else _settings.current().timeout


def seconds_in_a_child(case: Case) -> float:
    return seconds_for(case) or watchdog.TEST_SECONDS


def enforce_timeout(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    execution = running.current()
    if execution.seconds is None:
        return IDLE
    case = execution.test.case
    return limited(f"{case.source.owner}.{case.name}", execution.seconds)


@contextmanager
def limited(test: str, seconds: float) -> Iterator[None]:
    """Raises `Timeout` in the block once it has run so long. `test` names it in the last words."""
    deadline = _Deadline(test, seconds, monotonic() + seconds, _listen())
    _deadlines.append(deadline)
    try:
        _arm()
        with _without_a_signal(seconds):
            yield
    finally:
        _deadlines.remove(deadline)
        _arm()
    # The test may have swallowed the interruption, or may run in a thread that gets none.
    if deadline.raised:
        raise deadline.raised[0]
    if not deadline.is_debugged and monotonic() > deadline.at:
        raise Timeout(deadline.text)


def _listen() -> bool:
    """Sets the handler, and leaves it set: a signal may still be on its way when a test ends."""
    if watchdog.INTERRUPT is None or threading.current_thread() is not threading.main_thread():
        return False
    signal.signal(watchdog.INTERRUPT, _interrupt)
    return True


def _without_a_signal(seconds: float) -> AbstractContextManager[None]:
    if watchdog.INTERRUPT is None and threading.current_thread() is threading.main_thread():
        # Windows' clock ticks every 16 ms, and an interruption that comes early is ignored.
        return interruption.from_a_thread(seconds + 0.05, _interrupt)
    return nullcontext()


def _arm() -> None:
    if not _deadlines or (deadline := _deadlines[-1]).is_debugged:
        watchdog.disarm()
        return
    left = max(deadline.at - monotonic(), 0)
    watchdog.arm(
        left if deadline.can_interrupt else None,
        left + max(_GRACE, deadline.seconds),
        f"{deadline.test}: {deadline.text} It cannot be interrupted.",
    )


def _interrupt(number: int, frame: FrameType | None) -> None:
    if not _deadlines or monotonic() < (deadline := _deadlines[-1]).at:
        return  # The signal was meant for an earlier test.
    if deadline.is_debugged or _in_debugger(frame):
        deadline.is_debugged = True
        watchdog.disarm()
        return
    deadline.raised.append(Timeout(deadline.text + _other_threads()))
    raise deadline.raised[-1]


def _in_debugger(frame: FrameType | None) -> bool:
    frames = traceback.walk_stack(frame)
    return any(f.f_globals.get("__name__") in ("bdb", "pydevd") for f, _ in frames)


def _other_threads() -> str:
    frames = sys._current_frames()
    return "".join(
        f"\nThread {thread.name}:\n{''.join(traceback.format_stack(frames[thread.ident]))}"
        for thread in threading.enumerate()
        if thread is not threading.current_thread() and thread.ident in frames
        if thread.name != interruption.THREAD
    )
