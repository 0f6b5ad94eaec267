"""Looks into `unittest`'s nested suites, and takes tests out of them."""

from __future__ import annotations

import sys
import types
import unittest
from collections.abc import Callable, Iterator
from typing import Any


def tests_after(test: unittest.TestCase) -> list[unittest.TestCase] | None:
    """Returns the tests that follow `test` in the running suite, or `None` if that is unknown.

    `unittest` never tells a test about its suite, so the suite is found on the call stack.
    """
    outermost = None
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is unittest.TestSuite.run.__code__:
            outermost = frame.f_locals["self"]
        frame = frame.f_back
    tests = list(tests_in(outermost or unittest.TestSuite()))
    return next((tests[n:] for n, other in enumerate(tests, 1) if other is test), None)


def prune(suite: Any, is_wanted: Callable[[unittest.TestCase], bool]) -> None:
    """Removes tests in place, because a suite may be of the user's own class."""
    for member in suite:
        if isinstance(member, unittest.BaseTestSuite):
            prune(member, is_wanted)
    suite._tests = [m for m in suite if isinstance(m, unittest.BaseTestSuite) or is_wanted(m)]


def tests_in(suite: Any) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.BaseTestSuite):
            yield from tests_in(member)
        elif member is not None:  # A suite forgets the tests that it has run.
            yield member
