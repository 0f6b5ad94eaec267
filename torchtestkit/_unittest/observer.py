"""Writes the journal from `unittest`'s own result, which alone hears of imports and fixtures."""

from __future__ import annotations

import re
import unittest
from collections.abc import Callable
from time import perf_counter
from typing import Any

from .._base.kit_class import case_of
from .._ci.journal import records
from .._ci.journal.writer import Journal
from .._outcomes import rerun, tracebacks
from .._outcomes.events import PASSED, Event, Kind
from .._settings import reach
from . import rerun_commands, subtest_conversion
from .ids import id_of, id_of_module
from .printed import Printed
from .reporter import LISTENER_ATTRIBUTE

_FIXTURE = re.compile(r"(?P<name>(?P<phase>setUp|tearDown)(Class|Module)) \((?P<owner>.+)\)")


def stands_for_a_module(test: unittest.TestCase) -> bool:
    """Whether `test` is the loader's stand-in for a module that failed to import or skipped."""
    return type(test).__module__ == "unittest.loader"


def traits_of(test: unittest.TestCase) -> list[str]:
    """Returns what `test` offers the switches, so that a run can name those that were idle."""
    return list(reach.EVERY_TRAIT) if stands_for_a_module(test) else reach.traits_of(case_of(test))


class Observer:
    def __init__(self, journal: Journal, tests: list[unittest.TestCase]) -> None:
        self._journal = journal
        self._test: object = None
        self._id, self._began = "", 0.0
        self._events: list[Event] = []
        self._told: dict[str, Any] | None = None
        """If the running test is a kit test, these are the journal fields of its own verdict."""
        self._members: dict[str, list[str]] = {}
        """This maps `unittest`'s name for each class and module to the ids of its tests."""
        self._waiting: dict[str, unittest.TestCase] = {}
        plan = []
        for test in tests:
            if not stands_for_a_module(test):
                plan.append(id_of(test))
                self._waiting[plan[-1]] = test
                module = type(test).__module__
                for owner in (module, f"{module}.{type(test).__qualname__}"):
                    self._members.setdefault(owner, []).append(plan[-1])
        journal.plan(plan)

    def listen_to(self, result: object) -> None:
        add = self._add
        listeners: dict[str, Callable[..., object]] = {
            "startTest": self._start,
            "stopTest": self._stop,
            "addSuccess": lambda test: add(test, PASSED),
            "addError": lambda test, err: add(test, Event(Kind.ERROR, err[1])),
            "addFailure": lambda test, err: add(test, Event(Kind.FAILURE, err[1])),
            "addSkip": lambda test, reason: add(test, Event(Kind.SKIP, reason=reason)),
            "addExpectedFailure": lambda test, err: add(test, Event(Kind.EXPECTED_FAILURE)),
            "addUnexpectedSuccess": lambda test: add(test, Event(Kind.UNEXPECTED_SUCCESS)),
            "addSubTest": self._add_subtest,
        }
        for name, listener in listeners.items():
            if hasattr(result, name):
                setattr(result, name, _both(getattr(result, name), listener))
        setattr(result, LISTENER_ATTRIBUTE, self._hear)

    def _start(self, test: unittest.TestCase) -> None:
        self._test, self._events, self._told = test, [], None
        self._id = id_of_module(test._testMethodName) if stands_for_a_module(test) else id_of(test)
        # Holding the test would keep alive whatever the test puts on `self`.
        self._waiting.pop(self._id, None)
        self._journal.start(self._id)
        self._began, self._printed = perf_counter(), Printed()

    def _hear(self, *verdict: Any) -> None:
        self._told = records.of_kit_test(*verdict)

    def _add_subtest(self, test: Any, subtest: unittest.TestCase, err: Any) -> None:
        if err is not None:
            kind = Kind.FAILURE if isinstance(err[1], test.failureException) else Kind.ERROR
            self._add(test, Event(kind, err[1], subtest=subtest_conversion.from_unittest(subtest)))

    def _add(self, test: Any, event: Event) -> None:
        if event.error is not None:
            tracebacks.trim(event.error)
        if self._test is not None:
            self._events.append(event)
        elif fixture := _FIXTURE.fullmatch(str(test)):
            self._add_fixture(fixture, event)
        else:  # Python 3.12.1 does not start a test that it skips.
            self._journal.finish(id_of(test), records.outcome([event]))

    def _add_fixture(self, fixture: re.Match[str], event: Event) -> None:
        """Records a fixture's problem or skip. As in pytest, each test gets a set-up's verdict."""
        owner = fixture["owner"]
        members, fields = self._members.get(owner, [owner]), records.outcome([event])
        if event.is_problem:
            fields["rerun"] = rerun.command("-m", "unittest", owner)
        if fixture["phase"] == "setUp":
            for member in members:
                self._journal.finish(
                    member, fields | records.about(case_of(self._waiting.get(member)))
                )
        else:
            scope = members[0].rsplit(".", 1 if fixture["name"].endswith("Class") else 2)[0]
            self._journal.finish(f"{scope}.{fixture['name']}", fields | {"scope": scope})

    def _stop(self, test: unittest.TestCase) -> None:
        events, self._events, self._test = self._events, [], None
        printed = self._printed.stop()
        if self._told is None and not events:
            return  # The test was interrupted.
        fields = self._told or records.outcome(events, test)
        fields["seconds"] = round(perf_counter() - self._began, 6)
        if printed and ("failures" in fields or "flaky" in fields):
            fields["output"] = printed
        if stands_for_a_module(test):
            fields["scope"] = self._id
            for failure in fields.get("failures", ()):
                failure.update(records.from_traceback(str(events[0].error)))
                fields["rerun"] = rerun.command("-m", "unittest", test._testMethodName)
        elif "failures" in fields:
            fields["rerun"] = rerun_commands.for_test(test)
        self._journal.finish(self._id, fields)


def _both(first: Callable[..., object], then: Callable[..., object]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        first(*args)
        then(*args)

    return call
