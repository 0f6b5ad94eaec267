"""Handles skips and subtests under `@given`, so that neither can hide a failure."""

from __future__ import annotations

import unittest
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

from hypothesis import assume
from hypothesis.errors import StopTest, UnsatisfiedAssumption

from .._outcomes.events import Kind, kind_of
from .._outcomes.tracebacks import add_note

ENDS_THE_TEST = (Kind.SKIP, Kind.EXPECTED_FAILURE)


class Skips:
    def __init__(self, test: Any) -> None:
        """`test` is the object whose `subTest` method is replaced, if it has one."""
        self._has_failed = False
        self._test, self._real_subtest = test, getattr(test, "subTest", None)
        self._skipped: tuple[str, tuple[Any, ...], dict[str, Any]] | None = None

    @contextmanager
    def example(self) -> Iterator[None]:
        try:
            replaced = mock.patch.object(self._test, "subTest", self._subtest)
            with replaced if self._real_subtest else nullcontext():
                yield
        except BaseException as error:
            if kind_of(error) in ENDS_THE_TEST:
                assume(not self._has_failed)  # A skip while shrinking must not erase the failure.
            else:
                self.note(error)
            raise

    def note(self, error: BaseException) -> None:
        self._has_failed |= not isinstance(error, StopTest | UnsatisfiedAssumption)

    @contextmanager
    def _subtest(self, /, *msg: Any, **params: Any) -> Iterator[None]:
        """Replaces `subTest`.

        Hypothesis's own replacement warns, names no subtest, and lets one skip hide the remaining
        subtests.
        """
        try:
            yield
        except BaseException as error:
            if kind_of(error) is not Kind.SKIP:
                names = [*map(str, msg), *(f"{name}={value!r}" for name, value in params.items())]
                add_note(error, f"In the subtest ({', '.join(names)}).")
                raise
            self._skipped = self._skipped or (str(error), msg, params)

    def report_a_subtest(self) -> None:
        """Reports one skipped subtest for all examples, so the test is not counted as a pass."""
        if self._skipped is not None and self._real_subtest is not None:
            reason, msg, params = self._skipped
            with self._real_subtest(*msg, **params):
                raise unittest.SkipTest(reason)
