"""Merges what pytest has seen of an item's phases with what the engine has, into pytest's reports.

pytest's own account of a call stands, unless the judge has something to add: a guard's failure, a
known failure, or a twin that compiled nothing. The report of the call is made again if the guards
or triage find more, for as long as it has not been logged.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Sequence
from typing import Any

import pytest

from .._execution import engine
from .._execution.interfaces import Test
from .._execution.recorder import Recorder
from .._outcomes import tracebacks
from .._outcomes.events import DeadDevice, Event, Kind, Subtest, kind_of
from .._unittest.reporter import LISTENER_ATTRIBUTE, REPORTER_ATTRIBUTE, definition
from . import _internals
from ._methods import MethodWithFixtures
from ._reporting import PytestReporter, fold

_A_SUBTEST = Subtest(None, {})
"""This stands for any subtest that pytest reports by itself."""


class Verdicts:
    def __init__(self, item: pytest.Function, test: Test, recorder: Recorder) -> None:
        self.item, self._test, self._recorder = item, test, recorder
        self._reporter: PytestReporter = getattr(item, REPORTER_ATTRIBUTE, None) or PytestReporter(
            item
        )
        self._function = test.case.source.function
        self._call: pytest.CallInfo[None] | None = None
        self._native: Any = None
        """This is pytest's own `excinfo` of the call."""
        self._told: list[BaseException] = []
        """These errors are in a report already."""
        self.held: pytest.TestReport | None = None
        """This is the report of the call, until it is logged."""
        self._has_report = self.has_subtests = False
        self.of_children: Sequence[Event] | None = None
        """This is the verdict of a test that has run in child processes."""

    def amend_subtest(self, call: pytest.CallInfo[None]) -> None:
        self.has_subtests = True
        if call.excinfo is not None and not call.excinfo.errisinstance(pytest.skip.Exception):
            self._recorder.raised(call.excinfo.value, in_body=True, subtest=_A_SUBTEST)
            if (event := self._recorder.events[-1]).foreseen:
                call.excinfo = _excinfo(pytest.xfail.Exception(event.reason))

    def amend(self, call: pytest.CallInfo[None]) -> None:
        """Changes the exception of a phase, just before pytest makes its report."""
        if call.when == "call":
            self._amend_call(call)
            return
        if call.excinfo is not None:
            error, recorder = call.excinfo.value, self._recorder
            self._told.append(error)
            if kind_of(error) in (Kind.FAILURE, Kind.ERROR):
                self._add_rerun(error)
            # pytest reports this error itself, so it is no part of the call's verdict. The error of
            # a set-up is recorded, because its traceback holds what the leak check would count.
            recorder.events[:] = [event for event in recorder.events if event.error is not error]
            if call.when == "setup":
                recorder.raised(error)
        if call.when == "teardown" and self.held is None and (late := self._untold()):
            known = [] if call.excinfo is None else [Event(Kind.ERROR, call.excinfo.value)]
            call.excinfo = self._shown([*known, *late])

    def hold(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        if call is self._call and not self._has_report:
            self.held, self._has_report = report, True

    def remake_if_needed(self) -> None:
        if self._untold():
            self.remake()

    def remake(self) -> None:
        if (held := self.held) is not None:
            report = self.item.ihook.pytest_runtest_makereport(item=self.item, call=self._call)
            report.sections = held.sections
            vars(held).clear()
            vars(held).update(vars(report))

    def _amend_call(self, call: pytest.CallInfo[None]) -> None:
        recorder, reporter = self._recorder, self._reporter
        if self._call is not call:
            self._call, self._native = call, call.excinfo
            if self.of_children is None:
                self._take_pytests_word()
        verdict = self.of_children or engine.verdict(self._test, recorder)
        if self._test.case.variant.compiled:
            reporter.add_evidence(verdict, recorder.evidence)
        call.excinfo = self._excinfo_for(verdict)
        if (listener := getattr(self.item, LISTENER_ATTRIBUTE, None)) is not None:
            is_method = isinstance(self.item, MethodWithFixtures)
            listener(self._test.instance if is_method else self.item, verdict, recorder.evidence)

    def _take_pytests_word(self) -> None:
        """A plugin may have swallowed the body's error, or called the function in its own way."""
        recorder, error = self._recorder, self._native and self._native.value
        if not isinstance(self.item, MethodWithFixtures):
            recorder.body_ended = True
            recorder.events[:] = [
                event
                for event in recorder.events
                if event.error is error or not event.in_body or event.subtest
            ]
        if error is not None:
            # pytest calls an adopted test with no rules by itself. The journal must still say
            # whether a known failure could excuse the error, or the test would have to be skipped.
            in_body = not recorder.expected_failures and _came_out_of(self._function, error)
            recorder.raised(error, in_body=in_body)

    def _excinfo_for(self, verdict: Sequence[Event]) -> Any:
        first = verdict[0]
        if problems := [e for e in verdict if e.is_problem and e.subtest is not _A_SUBTEST]:
            return self._shown(problems)
        if first.kind is Kind.UNEXPECTED_SUCCESS:
            return _excinfo(pytest.fail.Exception("Unexpected success", pytrace=False))
        if self._native is not None and not any(event.foreseen for event in self._recorder.events):
            return self._native
        if first.kind is Kind.EXPECTED_FAILURE:
            return _excinfo(pytest.xfail.Exception(first.reason))
        is_skipped = first.kind is Kind.SKIP and first.subtest is None
        return _excinfo(_internals.skipped(first.reason)) if is_skipped else None

    def _shown(self, problems: Sequence[Event]) -> Any:
        """Returns the `excinfo` of the first problem, with the others as notes."""
        first, error = problems[0], problems[0].error
        assert error is not None
        new = [event for event in problems if not self._is_told(event)]
        self._told += [event.error for event in new if event.error is not None]
        for event in new:
            if event.subtest is not None and event.error is not None:
                tracebacks.add_note(event.error, f"In the subtest {event.subtest}.")
        fold([first, *(event for event in new if event is not first)])
        self._add_rerun(error)
        # pytest's own marks may expect `SystemExit`.
        self._reporter.inexcusable = any(
            event.inexcusable and not isinstance(event.error, SystemExit) for event in problems
        )
        self._reporter.killed_device |= any(isinstance(e.error, DeadDevice) for e in problems)
        case = self._test.case
        is_as_written = case.source.is_adopted and not case.variant.compiled
        if is_as_written and self._native is not None and self._native.value is error:
            return self._native
        tracebacks.trim(error)
        if error.__traceback__ is None:
            error.with_traceback(tracebacks.rebuild(definition(self._function)))
        return _excinfo(error)

    def _add_rerun(self, error: BaseException) -> None:
        tracebacks.add_note(error, f"Rerun: {self._reporter.rerun_command()}", replacing="Rerun: ")

    def _is_told(self, event: Event) -> bool:
        """The health of a device is checked twice, so a second `DeadDevice` is no news."""
        is_dead = isinstance(event.error, DeadDevice)
        return any(e is event.error or (is_dead and isinstance(e, DeadDevice)) for e in self._told)

    def _untold(self) -> list[Event]:
        return [e for e in self._recorder.problems if not (self._is_told(e) or e.subtest)]


def _came_out_of(function: Any, error: BaseException) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))


def _excinfo(error: BaseException) -> Any:
    if error.__traceback__ is None:  # pytest cannot show an exception that was never raised.
        try:
            raise error
        except BaseException:
            pass
    return pytest.ExceptionInfo.from_exc_info((type(error), error, error.__traceback__))  # type: ignore[arg-type]
