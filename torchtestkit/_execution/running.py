"""Knows which test is running in this process, for guards that need more than its id."""

from __future__ import annotations

from dataclasses import dataclass

from .interfaces import Test
from .recorder import Recorder


@dataclass(slots=True)
class Execution:
    """Describes one attempt at a test, in this process."""

    test: Test
    recorder: Recorder
    seconds: float | None
    """This process must enforce this timeout. `None` means that it need not keep the time."""
    is_in_child: bool = False
    """Whether this process was started for the test, and will end with it."""


_current: Execution | None = None


def current() -> Execution:
    if _current is None:
        raise RuntimeError("No test is running.")
    return _current


def enter(execution: Execution | None) -> Execution | None:
    """Makes `execution` current and returns the previous one, since a test may run another test."""
    global _current
    outer, _current = _current, execution
    return outer
