"""Takes one test through its steps: the gate, an executor, triage, and the judge."""

from __future__ import annotations

import unittest
from collections.abc import Sequence
from functools import partial

from .._outcomes.events import Event, Kind
from .interfaces import Executor, Test
from .judge import judge
from .recorder import Recorder
from .triage import triage


def run(test: Test, executor: Executor, recorder: Recorder, *, may_rerun: bool) -> Sequence[Event]:
    """Returns the verdict. Only Ctrl-C is raised, and `recorder` then has the events so far.

    `may_rerun` says whether triage may execute a compiled variant again after a failure.
    """
    recorder.failure_type = test.failure_type
    try:
        if (reason := executor.why_skipped(test)) is not None:
            recorder.add(Event(Kind.SKIP, reason=reason))
        else:
            recorder.expected_failures = test.expected_failures()
            executor.execute(test, recorder)
            if test.case.variant.compiled and may_rerun:
                triage(test, recorder, partial(_attempt, test, executor))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        recorder.raised(error)
    return verdict(test, recorder)


def debug(test: Test, executor: Executor) -> None:
    """Raises the first thing that goes wrong, with its frames whole, whatever the marks expect."""
    _attempt(test, executor, recorder := Recorder(failure_type=test.failure_type))
    for event in verdict(test, recorder):
        if event.error is not None:
            raise event.error
        if event.kind is Kind.SKIP and event.subtest is None:
            raise unittest.SkipTest(event.reason)


def _attempt(test: Test, executor: Executor, recorder: Recorder) -> None:
    """Asks the gate before each attempt, because torchrun's workers begin an attempt there."""
    if (reason := executor.why_skipped(test)) is not None:
        raise unittest.SkipTest(reason)
    executor.execute(test, recorder)


def verdict(test: Test, recorder: Recorder) -> Sequence[Event]:
    """Returns what the judge makes of the events so far."""
    expected = recorder.expected_failures
    return judge(test.case, recorder.events, expected, recorder.body_ended, recorder.evidence)
