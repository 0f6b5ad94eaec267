"""Defines the runner process's result, which shows the status and keeps every deadline.

The supervising process prints the summary.
"""

from __future__ import annotations

import contextlib
import io
import sys
import traceback
import unittest
from collections.abc import Callable
from time import perf_counter
from typing import Any, ClassVar

from ..._base.kit_class import case_of
from ..._ci.journal import records
from ..._devices import health
from ..._outcomes import tracebacks
from ..._outcomes.events import DeadDevice, Event, Kind, Timeout
from ..._outcomes.evidence import Evidence
from .. import rerun_commands, subtest_conversion
from ..observer import traits_of
from ..reporter import REPORTER_ATTRIBUTE, Reporter
from . import progress
from .deadlines import Deadlines
from .worker import Worker


class TextRunner(unittest.TextTestRunner):
    stream: Any
    make_result: ClassVar[Callable[..., Result]]

    def _makeResult(self) -> Any:
        return type(self).make_result(self.stream, self.descriptions, self.verbosity)

    def _printDurations(self, result: Any) -> None:
        self.stream.stream = sys.stderr
        super()._printDurations(result)  # type: ignore[misc]
        self.stream.stream = io.StringIO()


class Result(unittest.TextTestResult):
    stream: Any

    def __init__(
        self,
        record: Callable[..., None],
        worker: Worker | None,
        ran: int,
        total: int,
        failed: int,
        *args: Any,
    ) -> None:
        """`ran` and `failed` count what earlier processes did."""
        super().__init__(*args)
        self.record, self.ending = record, "finished"
        self._ran, self._total, self._failed = ran, total, failed
        self._worker, self._turn, self._began = worker, contextlib.ExitStack(), 0.0
        if worker:  # The supervising process shows the verdicts of all the workers.
            self.dots = self.showAll = False
        self._has_status_line = self.dots and sys.stderr.isatty()
        self.dots = self.dots and not self._has_status_line
        self._deadlines = Deadlines()
        self._test: unittest.TestCase | None = None
        setattr(self, REPORTER_ATTRIBUTE, _Reporter(self))

    def startTestRun(self) -> None:
        self._deadlines.begin_fixtures()

    def startTest(self, test: unittest.TestCase) -> None:
        if self._worker:
            self._deadlines.end()  # Waiting for other workers is no fault of a fixture's.
            self._turn.enter_context(self._worker.turn_of(test))
        self._test, self._began = test, perf_counter()
        fields = {"rerun": rerun_commands.for_test(test), **records.about(case_of(test))}
        self.record(
            start={"id": test.id(), "title": self.getDescription(test), "fields": fields},
            traits=traits_of(test),
        )
        super().startTest(test)
        if self._has_status_line:
            counts = f"[{self._ran + self.testsRun}/{self._total}, {self._failed} failed]"
            self._status(progress.heading(counts, test.id(), progress.columns()))
        self._deadlines.begin_test(test)

    def stopTest(self, test: unittest.TestCase) -> None:
        self._blame_dead_device(test)
        self._deadlines.begin_fixtures()
        super().stopTest(test)
        self._status("")
        self._test = None
        self.record(stop=perf_counter() - self._began)
        self._turn.close()

    def stopTestRun(self) -> None:
        self._deadlines.end()
        if self.shouldStop and self.ending == "finished" and self.wasSuccessful():
            self.ending = "interrupted"  # A first Ctrl-C under `--catch` stops a run like this.

    def lose_device(self) -> None:
        self.ending = "dead device"
        self.stop()

    def printErrors(self) -> None:
        self.stream.stream = io.StringIO()

    def addSuccess(self, test: unittest.TestCase) -> None:
        if not self._blame_dead_device(test):
            super().addSuccess(test)

    def addError(self, test: Any, err: Any) -> None:
        # A fixture's error after a dead device only repeats that fault.
        if self._test is not None or self.ending != "dead device":
            super().addError(test, err)
            self._add("ERROR", *self.errors[-1])
        if self._test is None and not health.is_usable():
            self.lose_device()

    def addFailure(self, test: Any, err: Any) -> None:
        super().addFailure(test, err)
        self._add("FAIL", *self.failures[-1])

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        failures = len(self.failures)
        super().addSubTest(test, subtest, err)
        if len(self.failures) > failures:
            self._add("FAIL", *self.failures[-1])
        elif err is not None:
            self._add("ERROR", *self.errors[-1])

    def addUnexpectedSuccess(self, test: Any) -> None:
        super().addUnexpectedSuccess(test)
        self._add("UNEXPECTED SUCCESS", test, "")

    def addSkip(self, test: Any, reason: str) -> None:
        super().addSkip(test, reason)
        self.record(outcome=["skip", self.getDescription(test), reason])

    def addExpectedFailure(self, test: Any, err: Any) -> None:
        if isinstance(err[1], Timeout):
            self.addError(test, err)
        else:
            super().addExpectedFailure(test, err)
            self.record(outcome=["expected failure", self.getDescription(test)])

    def _blame_dead_device(self, test: unittest.TestCase) -> bool:
        """Does the health guard's job for a non-kit test. Returns whether it blamed the test."""
        if not case_of(test) and self.ending != "dead device":
            try:
                health.check()
            except Exception as error:
                self.addError(test, (type(error), error, None))
                if isinstance(error, DeadDevice):
                    self.lose_device()
                return True
        return False

    def _add(self, kind: str, test: Any, text: str) -> None:
        self._failed += 1
        self.record(outcome=[kind, self.getDescription(test), text])
        self._status(f"{kind}: {test.id()}\n")

    def _status(self, text: str) -> None:
        if self._has_status_line:
            self.stream.write(progress.CLEAR_LINE + text)
            self.stream.flush()


def _as_text(error: BaseException) -> str:
    """Formats `error` with only the user's frames.

    The error may still be in flight, so it is not changed.
    """
    entries = tracebacks.users_entries(error.__traceback__)
    stack = traceback.StackSummary.extract((entry.tb_frame, entry.tb_lineno) for entry in entries)
    heading = "Traceback (most recent call last):\n"
    return "".join([heading, *stack.format(), *traceback.format_exception_only(error)])


class _Reporter(Reporter):
    def hear(self, test: unittest.TestCase, event: Event) -> None:
        """Records a problem at once, since the process may die before the kit test's verdict."""
        if event.is_problem and not event.foreseen and event.error:
            kind = "FAIL" if event.kind is Kind.FAILURE else "ERROR"
            title = self.result.getDescription(subtest_conversion.as_unittest(test, event.subtest))
            self.result.record(unreported=[kind, title, _as_text(event.error)])

    def stop(self, test: unittest.TestCase, error: DeadDevice) -> None:
        self.result.lose_device()

    def stop_after_a_pass(self, test: unittest.TestCase, error: DeadDevice) -> None:
        self.result.lose_device()

    def add_flaky(self, test: unittest.TestCase, first: str) -> None:
        self.result.record(flaky=test.id(), first=first)

    def count(self, standing: str, evidence: Evidence) -> None:
        self.result.record(compiled=standing, evidence=vars(evidence))
