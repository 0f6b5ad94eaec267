"""Tells a runner the verdict of a test, through the methods of a `unittest` result."""

from __future__ import annotations

import inspect
import types
import unittest
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._base.errors import UsageError
from .._outcomes import tracebacks
from .._outcomes.events import DeadDevice, Event, Kind
from .._outcomes.evidence import Evidence, Summary, standing
from .._outcomes.flaky import flaky_lines
from . import rerun_commands, subtest_conversion, suites

REPORTER_ATTRIBUTE = "_ttk_reporter"
"""A result object may keep a `Reporter` of its own in the attribute of this name."""
LISTENER_ATTRIBUTE = "_ttk_listener"
"""This attribute may hold a function that gets the arguments of `records.of_kit_test`."""


def reporter_for(result: Any) -> Reporter:
    return getattr(result, REPORTER_ATTRIBUTE, None) or Reporter(result)


def stop_notice(culprit: str, not_run: int | None, command: str) -> str:
    rest = "The remaining tests" if not_run is None else f"{not_run} test{'s' * (not_run != 1)}"
    notice = f"Stopped early: {culprit} left the device unusable. {rest} did not run."
    return notice if not_run == 0 else f"{notice}\nGo on: {command}"


class Reporter:
    """Reports to a plain `unittest` result. `run` and the pytest plugin each have a subclass."""

    may_rerun = True
    """Whether a test that failed may be run again before its verdict is reported."""
    retries_by_itself = False
    """Whether the runner has a way of its own to obey `TORCHTESTKIT_RETRIES`."""

    def __init__(self, result: Any) -> None:
        self.result = result

    def refusal(self) -> list[Event] | None:
        """Returns an error, as the verdict of every test, if this runner cannot be trusted."""
        if not hasattr(self.result, "ihook"):
            return None
        error = UsageError(
            "pytest is running without torchtestkit's plugin, so tests could go missing. "
            "Install the package, and pass -p torchtestkit if plugin autoloading is off."
        )
        return [Event(Kind.ERROR, error)]

    def hear(self, test: unittest.TestCase, event: Event) -> None:
        """Receives each event as it happens, long before the verdict."""

    def report(self, test: unittest.TestCase, events: Sequence[Event]) -> None:
        for event in events:
            if event.error is not None:
                self._prepare(test, event, event.error)
            self._add(test, event)

    def add_evidence(self, verdict: Sequence[Event], evidence: Evidence) -> None:
        """Takes the evidence of a compiled variant, before its verdict is reported."""
        if verdict[0].is_problem and verdict[0].error is not None and evidence.seconds:
            tracebacks.add_note(verdict[0].error, f"Compiled: {evidence}", replacing="Compiled: ")
        self.count(standing(verdict), evidence)

    def count(self, standing: str, evidence: Evidence) -> None:
        """Adds a compiled variant to the summary that is printed after the run's errors."""
        if (ending := self._ending()) is not None:
            ending.summary.add(standing, evidence)

    def add_flaky(self, test: unittest.TestCase, first: str) -> None:
        """Adds a test that passed at a later attempt, and its `first` failure, to the summary."""
        if (ending := self._ending()) is not None:
            ending.flaky[test.id()] = first

    def _ending(self) -> _ErrorsThenSummary | None:
        """`unittest` has no hook for the end of a run, but its text result prints last."""
        result = self.result
        if not isinstance(result, unittest.TextTestResult):
            return None
        if not isinstance(result.printErrors, _ErrorsThenSummary):
            vars(result)["printErrors"] = _ErrorsThenSummary(result)
        return vars(result)["printErrors"]  # type: ignore[no-any-return]

    def let_go(self, reset: Callable[[], None], events: Sequence[Event]) -> None:
        """Frees a finished test's tensors: those in its tracebacks, and those on `self`."""
        for event in events:
            if event.error is not None:
                tracebacks.release(event.error)
        reset()

    def terminal(self) -> AbstractContextManager[object]:
        """Inside this context, the original standard streams reach the person at the keyboard."""
        return nullcontext()

    def rerun_command(self, test: unittest.TestCase) -> str:
        return rerun_commands.for_test(test)

    def stop(self, test: unittest.TestCase, error: DeadDevice) -> None:
        later = suites.tests_after(test)
        command = rerun_commands.for_the_rest(test, later or ())
        tracebacks.add_note(
            error, stop_notice(test.id(), None if later is None else len(later), command)
        )
        if hasattr(self.result, "stop"):
            self.result.stop()

    def stop_after_a_pass(self, test: unittest.TestCase, error: DeadDevice) -> None:
        """Stops for a test that passed in another process. A run that is cut short has failed."""
        self.stop(test, error)
        if suites.tests_after(test) != []:
            self.result.addError(_TheRun(), (DeadDevice, error, None))

    def _prepare(self, test: unittest.TestCase, event: Event, error: BaseException) -> None:
        tracebacks.trim(error)
        if error.__traceback__ is None:
            method = getattr(test, test._testMethodName)
            error.with_traceback(tracebacks.rebuild(definition(method)))
        if isinstance(error, DeadDevice):
            self.stop(test, error)
        if event.is_problem:
            tracebacks.add_note(error, f"Rerun: {self.rerun_command(test)}", replacing="Rerun: ")

    def _add(self, test: unittest.TestCase, event: Event) -> None:
        result, error = self.result, event.error
        info = None if error is None else (type(error), error, error.__traceback__)
        if event.kind is Kind.PASS:
            result.addSuccess(test)
        elif event.kind is Kind.SKIP:
            with _outcome_in_place(test):
                result.addSkip(subtest_conversion.as_unittest(test, event.subtest), event.reason)
        elif event.kind is Kind.EXPECTED_FAILURE:
            self.add_expected_failure(test, info, event.reason)
        elif event.kind is Kind.UNEXPECTED_SUCCESS:
            result.addUnexpectedSuccess(test)
        elif event.subtest is not None and hasattr(result, "addSubTest"):
            with _outcome_in_place(test):
                result.addSubTest(test, subtest_conversion.as_unittest(test, event.subtest), info)
        elif event.kind is Kind.FAILURE:
            result.addFailure(test, info)
        else:
            result.addError(test, info)

    def add_expected_failure(self, test: unittest.TestCase, info: object, reason: str) -> None:
        self.result.addExpectedFailure(test, info)


class _TheRun(unittest.TestCase):
    def __str__(self) -> str:
        return "the rest of the run"


class _ErrorsThenSummary:
    def __init__(self, result: Any) -> None:
        self.summary = Summary()
        self.flaky: dict[str, str] = {}
        self._print_errors, self._stream = result.printErrors, result.stream

    def __call__(self) -> None:
        self._print_errors()
        for lines in filter(None, [self.summary.lines(), flaky_lines(self.flaky)]):
            self._stream.write("".join(f"{line}\n" for line in ["-" * 70, *lines]))


class _outcome_in_place:
    """Lends a finished test an `_outcome`, because pytest reads that attribute on Python 3.10."""

    def __init__(self, test: Any) -> None:
        self.test = test

    def __enter__(self) -> None:
        self.test._outcome = types.SimpleNamespace(errors=[], skipped=[])

    def __exit__(self, *info: object) -> None:
        self.test._outcome = None


def definition(test: Callable[..., Any]) -> list[tracebacks.Place]:
    """Finds the `def` of a test, as the line to show for an error that no user code raised."""
    function = inspect.unwrap(test)
    try:
        lines, first = inspect.getsourcelines(function)
        code = function.__code__
    except (OSError, TypeError, AttributeError):
        return []
    starts = (n for n, line in enumerate(lines) if line.lstrip().startswith(("def ", "async def ")))
    return [tracebacks.Place(code.co_filename, first + next(starts, 0), code.co_name)]
