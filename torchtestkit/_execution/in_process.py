"""Executes a test in this process, inside the guards."""

from __future__ import annotations

from collections.abc import Iterator

from .. import _expect, _settings
from .._compile import backends
from .._variants import attach
from . import gate, guards, plugins, running
from .body import RecordedBody
from .interfaces import Test
from .recorder import Recorder
from .running import Execution


class InProcess:
    """Executes every test that needs no process of its own."""

    def why_skipped(self, test: Test) -> str | None:
        return gate.why_skipped(test)

    def execute(self, test: Test, recorder: Recorder) -> None:
        check_switches(test)
        execute_guarded(Execution(test, recorder, guards.timeout.seconds_for(test.case)))


def check_switches(test: Test) -> None:
    """Raises or warns if a switch asks for something that this machine cannot do."""
    if test.case.variant.compiled:
        backends.require(test.case.variant.device, test.id)
    if _settings.current().leak_check:
        guards.leak.say_if_nothing_is_counted()


def execute_guarded(execution: Execution) -> None:
    """Runs a test inside the guards. Every test ends up here, in the runner or in a child."""
    test, recorder, layers = execution.test, execution.recorder, iter(plugins.guards())
    cls = None if test.instance is None else type(test.instance)
    outer_execution = running.enter(execution)
    outer_marks = attach.expect_marks(cls, test.case.source.marks)
    _expect.compare_only(bool(recorder.expected_failures))
    try:
        _inside(layers, test, recorder)
    finally:
        _expect.compare_only(False)
        running.enter(outer_execution)
        attach.expect_marks(*outer_marks)


def _inside(layers: Iterator[plugins.Guard], test: Test, recorder: Recorder) -> None:
    """Runs `test` inside the guards in `layers`, of which the first is outermost.

    Each error is recorded before the enclosing guard exits, so that no guard can hide an error.
    """
    try:
        for guard in layers:
            if (manager := guard(test.id, test.case.variant)) is not plugins.IDLE:
                with manager:
                    _inside(layers, test, recorder)
                return
        test.perform(RecordedBody(test, recorder), recorder)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        recorder.raised(error)
