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
    has_lasting_fixture: bool = False
    """Whether a fixture that outlives the test was set up inside the guards."""
    stand_in: object = None
    """For a test that has no `self`, this has the kit's methods: see `_cases/without_self.py`."""


_current: Execution | None = None


def current_or_none() -> Execution | None:
    return _current


def current() -> Execution:
    if _current is None:
        raise RuntimeError("No test is running.")
    return _current


def enter(execution: Execution | None) -> Execution | None:
    """Makes `execution` current and returns the previous one, since a test may run another test."""
    global _current
    outer, _current = _current, execution
    return outer
