"""Reruns a compiled variant that failed, to find the first compiler stage at which it fails."""

from __future__ import annotations

import contextlib
import io
import unittest
import warnings
from collections.abc import Callable

from .. import _settings
from .._base.errors import UsageError
from .._compile import backends
from .._compile.stages import first_to_fail
from .._outcomes.events import DeadDevice, Event, Kind, Timeout
from .._outcomes.tracebacks import add_note, release
from .interfaces import Test
from .recorder import Recorder

# These classes are matched by name, because an error from a child has only a stand-in class.
_NOT_WORTH_A_RERUN = {
    (kind.__module__, kind.__name__) for kind in (DeadDevice, Timeout, UsageError)
}


def triage(test: Test, recorder: Recorder, execute: Callable[[Recorder], None]) -> None:
    """Adds what the reruns show, as a note, to the first problem in `recorder`."""
    errors = [event.error for event in recorder.problems if event.error]
    kinds = {(type(error).__module__, type(error).__name__) for error in errors}
    if not errors or kinds & _NOT_WORTH_A_RERUN or not _settings.current().compile_triage:
        return

    def attempt(backend: str) -> BaseException | None:
        if any(isinstance(event.error, DeadDevice) for event in recorder.events):
            return unittest.SkipTest("the device is dead")
        test.reset()
        events = _rerun(test, backend, execute)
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

    with test.set_aside():
        backend = backends.backend_for(test.case.variant.device)
        add_note(errors[0], first_to_fail(backend, attempt, from_eager=True))


def _rerun(test: Test, backend: str, execute: Callable[[Recorder], None]) -> list[Event]:
    recorder = Recorder(failure_type=test.failure_type)
    unseen = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")
    with (
        _settings.changed(compile_backend=backend),
        contextlib.redirect_stdout(unseen),
        contextlib.redirect_stderr(unseen),
        warnings.catch_warnings(record=True),
    ):
        try:
            execute(recorder)
        except Exception as error:
            recorder.raised(error)
    return recorder.events
