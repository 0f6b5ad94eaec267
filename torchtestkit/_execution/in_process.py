"""Executes a test in this process, inside the guards."""

from __future__ import annotations

from contextlib import AbstractContextManager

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
    """Runs a test inside the guards, in the runner or in a child."""
    test, recorder, guarded = execution.test, execution.recorder, Guarded(execution)
    interrupt = None
    try:
        if guarded.enter():
            test.perform(RecordedBody(test, recorder), recorder)
    except KeyboardInterrupt as error:
        interrupt = error
    except BaseException as error:
        recorder.raised(error)
    guarded.leave(interrupt)


class Guarded:
    """Enters and leaves the guards of one test. Every test passes through here.

    These are two calls because pytest sets a test up, calls it and tears it down in three hooks.
    Each error is recorded before the enclosing guard exits, so that no guard can hide an error.
    """

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._entered: list[AbstractContextManager[object]] = []

    def enter(self) -> bool:
        """Returns whether all the guards have begun. `leave` must follow in either case."""
        test, recorder = self._execution.test, self._execution.recorder
        source, cls = test.case.source, None if test.instance is None else type(test.instance)
        self._outer_execution = running.enter(self._execution)
        self._outer_marks = attach.expect_marks(cls, None if source.is_adopted else source.marks)
        _expect.compare_only(bool(recorder.expected_failures))
        try:
            for guard in plugins.guards():
                if (manager := guard(test.id, test.case.variant)) is not plugins.IDLE:
                    manager.__enter__()
                    self._entered.append(manager)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            recorder.raised(error)
            return False
        return True

    def leave(self, interrupt: KeyboardInterrupt | None = None) -> None:
        """Ends the guards, innermost first. They see a Ctrl-C, which is then raised again."""
        while self._entered:
            try:
                if interrupt is None:
                    self._entered.pop().__exit__(None, None, None)
                else:
                    self._entered.pop().__exit__(type(interrupt), interrupt, None)
            except KeyboardInterrupt as error:
                interrupt = error
            except BaseException as error:
                self._execution.recorder.raised(error)
        _expect.compare_only(False)
        running.enter(self._outer_execution)
        attach.expect_marks(*self._outer_marks)
        if interrupt is not None:
            raise interrupt
