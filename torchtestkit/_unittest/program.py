"""Adds shards and the journal to `unittest` through `TestProgram`, its only hook for a run."""

from __future__ import annotations

import sys
import traceback
import unittest
from typing import Any

from .. import _settings
from .._base.errors import UsageError
from .._ci import shards
from .._ci.journal.writer import Journal
from .._ci.known_failures.due import due
from .._settings import reach
from . import suites
from .class_names import tell_apart
from .ids import id_of
from .observer import Observer, stands_for_a_module, traits_of

_NO_TESTS = 5

_is_adopted = False


def adopt_running_program() -> None:
    """Hooks into the running `unittest.TestProgram`, which is on the stack while tests load."""
    if not _is_adopted and (is_needed() or _has_switches()):
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code is unittest.TestProgram.createTests.__code__:
                adopt(program := frame.f_locals["self"])
                _end_with_idle_switches(program)
                return


def _has_switches() -> bool:
    """Whether a switch is set that the simplest of the kit's tests would leave idle."""
    return bool(reach.notice(_settings.current(), traits=["any"]))


def _end_with_idle_switches(program: Any) -> None:
    run_tests = program.runTests

    def runTests() -> None:
        traits = {trait for test in suites.tests_in(program.test) for trait in traits_of(test)}
        try:
            run_tests()
        finally:
            for line in reach.notice(_settings.own(), traits):
                print(line, file=sys.stderr)

    program.runTests = runTests


def leave_to_pytest() -> None:
    global _is_adopted
    _is_adopted = True


def check_adopted() -> None:
    """Raises before a kit test runs, if shards or a journal are wanted but were not hooked in."""
    if not _is_adopted and is_needed():
        raise UsageError(
            "TORCHTESTKIT_REPORT and TORCHTESTKIT_SHARD need to see the whole run. Use "
            "python -m unittest, unittest.main(), python -m torchtestkit run, or pytest with "
            "the kit's plugin."
        )


def is_needed() -> bool:
    settings = _settings.current()
    return settings.report is not None or settings.shard is not None


def adopt(
    program: Any,
    journal: Journal | None = None,
    *,
    is_partial: bool = False,
    begins_journal: bool = True,
) -> None:
    """Makes `program` run only this shard's tests, and write the journal.

    Under `run`, another process begins the `journal`, if there is one, and will end it.
    """
    global _is_adopted
    _is_adopted, run_tests = True, program.runTests

    def runTests() -> None:
        if not is_needed():
            return run_tests()  # type: ignore[no-any-return]
        try:
            program.test = suite = WholeRun(
                program.test, journal, begins_journal, [] if is_partial else _whole_places(program)
            )
        except UsageError as error:
            print(f"torchtestkit: {error}", file=sys.stderr)
            sys.exit(2)
        try:
            run_tests()
        except SystemExit as exit:
            if not (exit.code == _NO_TESTS and suite.is_an_empty_shard):
                if suite.lost_journal and not exit.code:
                    sys.exit(2)
                raise
        finally:
            if suite.lost_journal:
                print(f"torchtestkit: {suite.lost_journal}", file=sys.stderr)

    program.runTests = runTests


def _whole_places(program: Any) -> list[str]:
    """Returns the folders and files from which `program` has loaded every test."""
    if program.testNamePatterns:
        return []
    if hasattr(program, "start"):  # The program has found its tests by discovery.
        return [program.start] if program.pattern == "test*.py" else []
    modules = [sys.modules.get(name) for name in program.testNames or ()]
    return [module.__file__ for module in modules if module and module.__file__]


class WholeRun(unittest.TestSuite):
    def __init__(
        self, suite: unittest.TestSuite, begun: Journal | None, begins: bool, places: list[str]
    ) -> None:
        super().__init__([suite])
        tell_apart(map(type, suites.tests_in(self)))
        ids = [id_of(test) for test in suites.tests_in(self) if not stands_for_a_module(test)]
        own, split = shards.select(ids)
        # The tests of a module that cannot be imported might have been in any shard.
        suites.prune(self, lambda test: stands_for_a_module(test) or id_of(test) in own)
        self.is_an_empty_shard = bool(ids) and not own
        self.journal, self._is_ours = Journal.if_wanted("unittest") if begins else begun, begins
        if self.journal is not None:
            self.journal.selection(split, due(places))

    @property
    def lost_journal(self) -> str | None:
        """Says why this process's own journal is incomplete, if it is."""
        return self.journal.problem if self.journal is not None and self._is_ours else None

    def run(self, result: Any, debug: bool = False) -> Any:
        if self.journal is None:
            return super().run(result, debug)
        Observer(self.journal, list(suites.tests_in(self))).listen_to(result)
        super().run(result, debug)
        self.journal.close(is_whole=self._is_ours)
        return result
