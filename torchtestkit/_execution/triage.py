"""Reruns a compiled variant that failed, to find the first stage at which it does."""

from __future__ import annotations

import contextlib
import io
import unittest
import warnings
from collections.abc import Callable
from typing import Any

from .. import _settings
from .._base.errors import UsageError
from .._compile import backends
from .._compile.stages import first_to_fail
from .._outcomes.events import DeadDevice, Event, Kind
from .._outcomes.tracebacks import add_note, release
from .._variants.case import Case
from .guards.timeout import Timeout
from .recorder import Recorder

# By name, because one from another process has a stand-in for its class.
_NOT_WORTH_A_RERUN = {
    (kind.__module__, kind.__name__) for kind in (DeadDevice, Timeout, UsageError)
}


def triage(
    test: unittest.TestCase,
    case: Case,
    attributes: dict[str, Any],
    recorder: Recorder,
    execute: Callable[[Recorder], None],
) -> None:
    """Adds what it finds to the first problem in `recorder`. `attributes` are a new test's."""
    errors = [e.error for e in recorder.events if e.is_problem and not e.foreseen and e.error]
    kinds = {(type(error).__module__, type(error).__name__) for error in errors}
    if not errors or kinds & _NOT_WORTH_A_RERUN or not _settings.current().compile_triage:
        return

    def attempt(backend: str) -> BaseException | None:
        if any(isinstance(event.error, DeadDevice) for event in recorder.events):
            return unittest.SkipTest("the device is dead")
        vars(test).clear()
        vars(test).update(attributes)
        events = _rerun(backend, execute)
        for event in events:
            if isinstance(event.error, DeadDevice):
                recorder.add(event)
            elif event.error is not None:
                release(event.error)
        problems = [event.error for event in events if event.is_problem]
        skips = [
            unittest.SkipTest(e.reason) for e in events if e.kind is Kind.SKIP and not e.subtest
        ]
        return next(iter([*problems, *skips]), None)

    as_it_failed = vars(test).copy()
    try:
        add_note(
            errors[0],
            first_to_fail(backends.backend_for(case.variant.device), attempt, from_eager=True),
        )
    finally:
        vars(test).clear()
        vars(test).update(as_it_failed)


def _rerun(backend: str, execute: Callable[[Recorder], None]) -> list[Event]:
    recorder, unseen = Recorder(), io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")
    with (
        _settings.changed(compile_backend=backend),
        contextlib.redirect_stdout(unseen),
        contextlib.redirect_stderr(unseen),
        warnings.catch_warnings(record=True),
    ):
        try:
            execute(recorder)
        except Exception as error:
            recorder.raised(None, error)
    return recorder.events
