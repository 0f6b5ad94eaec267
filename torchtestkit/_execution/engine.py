"""One test, from `startTest` to `stopTest`: gate it, execute it somewhere, judge it, report it."""

from __future__ import annotations

import time
import unittest
from collections.abc import Callable
from functools import partial
from typing import Any

from .._outcomes.events import Event, Kind
from .._unittest.reporter import LISTENER_ATTRIBUTE, runner_for
from .._variants.case import Case
from .._variants.rules import Xfail
from .judge import EXPECTED_FAILURE, judge
from .recorder import Recorder
from .triage import triage

Gate = Callable[[], str | None]
"""Says why the test is skipped, if it is."""
Execute = Callable[[Recorder], None]


def run(test: unittest.TestCase, case: Case, result: Any, gate: Gate, execute: Execute) -> None:
    runner, recorder = runner_for(result), Recorder(result)
    attributes = vars(test).copy()
    result.startTest(test)
    try:
        started = time.perf_counter()
        try:
            runner.check_usable()
            if (reason := gate()) is not None:
                recorder.add(Event(Kind.SKIP, reason=reason))
            else:
                recorder.expectations = expectations(test, case)
                execute(recorder)
                if case.variant.compiled and runner.may_rerun:
                    triage(test, case, attributes, recorder, partial(_attempt, gate, execute))
        except KeyboardInterrupt:
            runner.report(test, [e for e in recorder.events if e.is_problem and not e.foreseen])
            raise
        except BaseException as error:
            recorder.raised(test, error)
        if hasattr(result, "addDuration"):
            result.addDuration(test, time.perf_counter() - started)
        verdict = judge(
            case, recorder.events, recorder.expectations, recorder.body_ended, recorder.evidence
        )
        if case.variant.compiled:
            runner.add_evidence(verdict, recorder.evidence)
        runner.report(test, verdict)
        if (listener := getattr(result, LISTENER_ATTRIBUTE, None)) is not None:
            listener(test, verdict, recorder.evidence)
        runner.let_go(test, attributes, recorder.events)
    finally:
        result.stopTest(test)


def _attempt(gate: Gate, execute: Execute, recorder: Recorder) -> None:
    """Through the gate, which is where torchrun's workers begin a test together."""
    if (reason := gate()) is not None:
        raise unittest.SkipTest(reason)
    execute(recorder)


def expectations(test: unittest.TestCase, case: Case) -> list[Xfail]:
    rules = case.rules(Xfail)
    for holder in (type(test), case.source.function):
        if getattr(holder, "__unittest_expecting_failure__", False):
            return [*rules, EXPECTED_FAILURE]
    return rules


def debug(test: unittest.TestCase, case: Case, gate: Gate, execute: Execute) -> None:
    """Raises the first thing that goes wrong, with its frames whole, and reports to nobody."""
    _attempt(gate, execute, recorder := Recorder())
    for event in judge(case, recorder.events, (), recorder.body_ended, recorder.evidence):
        if event.error is not None:
            raise event.error
        if event.kind is Kind.SKIP and event.subtest is None:
            raise unittest.SkipTest(event.reason)
