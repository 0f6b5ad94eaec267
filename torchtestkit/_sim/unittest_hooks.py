"""Brings the simulator's findings, and the word "simulated", to every test that `unittest` runs.

Plain `unittest` has no plugins, so its classes are changed. Only a simulated process pays for that.
"""

from __future__ import annotations

import functools
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import NOTICE, findings
from .ordering import host

__unittest = True  # `unittest` hides this file's frames, as it does its own.
_case: Any = unittest.case


class _Outcome(_case._Outcome):  # type: ignore[misc]
    """Each run of a test makes one of these, whose executor surrounds each part of the test."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        host.settle()

    @contextmanager
    def testPartExecutor(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        with super().testPartExecutor(*args, **kwargs), findings.deciding(_case._ShouldStop):
            yield


def install() -> None:
    _case._Outcome = _Outcome


def announce() -> None:
    """Has the text runner say that cuda is simulated, before the tests and in its summary."""
    result: Any = unittest.TextTestResult
    start, summarise = result.startTestRun, result.printErrors

    @functools.wraps(start)
    def startTestRun(self: Any) -> None:
        self.stream.writeln(NOTICE)
        start(self)

    @functools.wraps(summarise)
    def printErrors(self: Any) -> None:
        summarise(self)
        self.stream.writeln(NOTICE)

    result.startTestRun, result.printErrors = startTestRun, printErrors
