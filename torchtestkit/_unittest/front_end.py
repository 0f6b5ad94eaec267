"""Implements `TestCase.run()`, both in the runner's process and in a child started for the test."""

from __future__ import annotations

import time
import unittest
from collections.abc import Sequence
from functools import partial
from typing import Any

from .. import _settings
from .._base.errors import UsageError
from .._execution import engine
from .._execution.interfaces import Executor
from .._execution.recorder import Recorder
from .._outcomes.events import Event
from .._ranks.child.assignment import Assignment
from .._ranks.choose_executor import choose_executor
from . import retries, torchrun_output
from .capture import Capture
from .method_test import MethodTest
from .reporter import LISTENER_ATTRIBUTE, reporter_for


def run_and_report(test: MethodTest, result: Any, own: Executor | None) -> None:
    """Gets a verdict from the engine, and tells the runner between `startTest` and `stopTest`."""
    executor = choose_executor(test.case, own)
    instance, reporter = test.instance, reporter_for(result)
    recorder = Recorder(partial(reporter.hear, instance), reporter.terminal)
    torchrun_output.leave_to_first_worker(result)
    result.startTest(instance)
    try:
        started, retried = time.perf_counter(), None
        try:
            verdict = reporter.refusal() or engine.run(
                test, executor, recorder, may_rerun=reporter.may_rerun
            )
            if _settings.current().retries and not reporter.retries_by_itself:
                again = partial(_again, test, executor, recorder)
                rerun, variant = reporter.rerun_command(instance), test.case.variant
                retried = retries.retry(verdict, again, rerun, is_compiled=variant.compiled)
                verdict = retried.verdict
        except KeyboardInterrupt:
            reporter.report(instance, recorder.problems)
            raise
        if hasattr(result, "addDuration"):
            result.addDuration(instance, time.perf_counter() - started)
        if test.case.variant.compiled:
            reporter.add_evidence(verdict, recorder.evidence)
        reporter.report(instance, verdict)
        if (listener := getattr(result, LISTENER_ATTRIBUTE, None)) is not None:
            listener(instance, verdict, recorder.evidence, retried.earlier if retried else ())
        if retried is not None and retried.earlier:
            first = retried.earlier[0]["failures"][0]
            reporter.add_flaky(instance, f"{first['type']}: {first['message']}")
            if retried.dead_device is not None:
                reporter.stop_after_a_pass(instance, retried.dead_device)
        reporter.let_go(test.reset, recorder.events)
    finally:
        result.stopTest(instance)


def _again(test: MethodTest, executor: Executor, first: Recorder) -> Sequence[Event]:
    test.reset()
    recorder = Recorder(first.on_event, first.terminal)
    verdict = engine.run(test, executor, recorder, may_rerun=False)
    first.evidence = recorder.evidence
    return verdict


def run_in_child(cls: Any, assignment: Assignment) -> None:
    """Runs one test with the fixtures of its class and module. The test's `Address` leads here."""
    job = assignment.job
    if not callable(getattr(cls, job.case, None)):
        raise UsageError(
            f"{job.holder}.{job.case} does not exist when a rank imports {job.module.file}. A "
            "test and its parameters must be the same on every import."
        )
    cls._ttk_enter_child(assignment)
    instance = cls(job.case)
    hand_over(instance, assignment)
    unittest.TestSuite([instance]).run(Capture(instance, assignment.recorder))


def hand_over(instance: Any, assignment: Assignment) -> None:
    """Makes `instance.run()` report to the parent, whatever result that call is given."""
    instance._ttk_run = lambda test, result: assignment.execute(test)
