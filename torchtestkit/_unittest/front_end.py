"""Implements `TestCase.run()`, both in the runner's process and in a child started for the test."""

from __future__ import annotations

import time
import unittest
from functools import partial
from typing import Any

from .._base.errors import UsageError
from .._execution import engine
from .._execution.interfaces import Executor
from .._execution.recorder import Recorder
from .._ranks.child.assignment import Assignment
from .._ranks.choose_executor import choose_executor
from . import torchrun_output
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
        started = time.perf_counter()
        try:
            verdict = reporter.refusal() or engine.run(
                test, executor, recorder, may_rerun=reporter.may_rerun
            )
        except KeyboardInterrupt:
            reporter.report(instance, recorder.problems)
            raise
        if hasattr(result, "addDuration"):
            result.addDuration(instance, time.perf_counter() - started)
        if test.case.variant.compiled:
            reporter.add_evidence(verdict, recorder.evidence)
        reporter.report(instance, verdict)
        if (listener := getattr(result, LISTENER_ATTRIBUTE, None)) is not None:
            listener(instance, verdict, recorder.evidence)
        reporter.let_go(test.reset, recorder.events)
    finally:
        result.stopTest(instance)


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
