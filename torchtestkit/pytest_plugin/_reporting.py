"""Gives kit tests the verdicts that they have under `unittest`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import traceback
import unittest
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import pytest

from .._base import paths
from .._base.errors import UsageError
from .._base.kit_class import case_of, is_kit_class
from .._base.words import counted
from .._outcomes import rerun, tracebacks
from .._outcomes.events import DeadDevice, Event, Kind, is_never_foreseen
from .._outcomes.evidence import Evidence, Summary
from .._processes import watchdog
from .._unittest.reporter import REPORTER_ATTRIBUTE, Reporter
from ._phases import is_retried
from ._wrappers import result_of


def fold(problems: Sequence[Event]) -> Event:
    """Returns the first problem with the later ones as notes, since pytest shows only one."""
    first = problems[0]
    assert first.error is not None
    for later in problems[1:]:
        assert later.error is not None
        tracebacks.trim(later.error)
        text = "".join(traceback.format_exception(later.error)).rstrip()
        tracebacks.add_note(first.error, f"\nAnd then:\n{text}")
    return dataclasses.replace(first, subtest=None)


class PytestReporter(Reporter):
    """Reports to pytest's item, which as a result object shows only one verdict for each phase."""

    retries_by_itself = True

    def __init__(self, item: pytest.Item) -> None:
        super().__init__(item)
        self.deferred: Callable[[], None] | None = None
        self.inexcusable = False
        self.killed_device = False
        self.compiled: tuple[str, dict[str, Any]] | None = None
        self.may_rerun = not item.config.getoption("usepdb", False)  # `--pdb` postpones `tearDown`.

    def refusal(self) -> None:
        return None

    def report(self, test: unittest.TestCase, events: Sequence[Event]) -> None:
        self.inexcusable = any(event.inexcusable for event in events)
        problems = [event for event in events if event.is_problem]
        if not problems:
            super().report(test, events)
            return
        # From version 9 pytest shows subtests, but calls a test passed if only its subtests fail.
        shows_subtests = hasattr(self.result, "addSubTest")
        subtests = [event for event in problems if event.subtest is not None and shows_subtests]
        own = [event for event in problems if event.subtest is None or not shows_subtests]
        for event in problems:
            # JUnit XML would not name the subtest otherwise.
            if event.subtest is not None and event.error is not None:
                tracebacks.add_note(event.error, f"In {test} {event.subtest}.")
        if not own:
            own = [
                Event(Kind.FAILURE, AssertionError(f"{counted(len(subtests), 'subtest')} failed."))
            ]
        self.killed_device |= any(isinstance(event.error, DeadDevice) for event in own)
        super().report(test, [*subtests, fold(own)])

    def add_expected_failure(self, test: unittest.TestCase, info: object, reason: str) -> None:
        self.result.addExpectedFailure(test, info, reason)

    def count(self, standing: str, evidence: Evidence) -> None:
        self.compiled = standing, vars(evidence)
        properties = self.result.user_properties
        properties[:] = [each for each in properties if each[0] != "torch.compile"]
        properties.append(("torch.compile", str(evidence)))

    def let_go(self, reset: Callable[[], None], events: Sequence[Event]) -> None:
        # The report, a debugger and fixtures may still read what the test put on `self`.
        self.deferred = partial(super().let_go, reset, events)

    def finish(self) -> None:
        """Lets go of the latest attempt at the test, once pytest is done with that attempt."""
        deferred, self.deferred = self.deferred, None
        if deferred is not None:
            deferred()

    @contextlib.contextmanager
    def terminal(self) -> Iterator[None]:
        capture = self.result.config.pluginmanager.getplugin("capturemanager")
        if capture is not None:
            capture.suspend(in_=True)
        try:
            yield
        finally:
            if capture is not None:
                capture.resume()

    def rerun_command(self, test: unittest.TestCase | None = None) -> str:
        names = self.result.nodeid.partition("::")[2]
        return rerun.command("-m", "pytest", f"{paths.short_path(self.result.path)}::{names}")

    def stop(self, test: unittest.TestCase, error: DeadDevice) -> None:
        self.killed_device = True


class Reporting:
    def __init__(self, config: pytest.Config) -> None:
        self._summary = Summary()
        with contextlib.suppress(OSError):
            stderr = os.dup(2)  # This is the real stderr, because capturing is suspended now.
            watchdog.report_to(stderr)
            config.add_cleanup(partial(os.close, stderr))
            config.add_cleanup(partial(watchdog.report_to, 2))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if not (is_kit_class(getattr(item, "cls", None)) or case_of(item)):
            yield
            return
        reporter = PytestReporter(item)
        setattr(item, REPORTER_ATTRIBUTE, reporter)
        yield
        delattr(item, REPORTER_ATTRIBUTE)
        reporter.finish()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """A plugin may try a test several times in one protocol, on the same instance."""
        if (reporter := getattr(item, REPORTER_ATTRIBUTE, None)) is not None:
            reporter.finish()
            reporter.inexcusable = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        if (report := result_of((yield))) is None:
            return
        reporter = getattr(item, REPORTER_ATTRIBUTE, None)
        if reporter is None:
            return
        error, is_call = call.excinfo and call.excinfo.value, call.when == "call"
        if isinstance(error, UsageError):
            report.ttk_misused = True
        if is_call and reporter.compiled is not None:
            report.ttk_compiled = reporter.compiled
        # pytest's `xfail` covers set-up and teardown too, whose errors the reporter never sees.
        if reporter.inexcusable if is_call else error is not None and is_never_foreseen(error):
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        compiled = getattr(report, "ttk_compiled", None)
        if compiled and not is_retried(report):
            self._summary.add(compiled[0], Evidence(**compiled[1]))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if lines := self._summary.lines():
            terminalreporter.write_sep("-", "torch.compile")
            terminalreporter.write_line("\n".join(lines))
