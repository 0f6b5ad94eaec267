"""Runs in a fresh fork: some tests, and then the one that `why` asks about. It prints nothing."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import unittest
from typing import Any

from ..._base.errors import UsageError
from ..._base.kit_class import KitClass, case_of
from ..._processes import watchdog
from ..._processes.runners import runner
from ..._unittest import program
from ..._unittest.class_names import tell_apart
from ..._unittest.run_command.deadlines import Deadlines
from ..._unittest.run_command.loading import Loading
from ..._unittest.suites import prune, tests_in
from .state import State


def main(orders: dict[str, Any]) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    for number in (1, 2):
        os.dup2(null, number)
    sys.path[:0] = orders["path"]
    sys.argv[:] = ["torchtestkit why", *orders["arguments"]]
    watchdog.arm_for_loading()
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            _Trial(orders)
    except UsageError as error:
        _tell(orders, misuse=str(error))
    except SystemExit as exit:
        if exit.code == 2:
            _tell(orders, misuse=said.getvalue().strip().rpartition("\n")[2])


def _tell(orders: dict[str, Any], **fields: object) -> None:
    with open(orders["file"], "a", encoding="ascii") as file:
        print(json.dumps(fields), file=file)


class _Trial(Loading):
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders, self._path = orders, [*sys.path]
        self._state = State() if orders.get("observes") else None
        program.adopt(self, begins_journal=False)
        super().__init__()

    def runTests(self) -> None:
        runner.tests_are_loaded()
        sys.stderr = sys.__stderr__
        orders, tests = self._orders, list(tests_in(self.test))
        tell_apart(map(type, tests))
        ids = [test.id() for test in tests]
        _tell(orders, tests=[(type(test).__module__, test.id()) for test in tests])
        _tell(orders, errors=list(map(str, self.testLoader.errors)))
        if orders["test"] not in ids:
            return
        own = tests[ids.index(orders["test"])]
        is_adopted = case_of(own) is not None and not isinstance(own, KitClass)
        here = (os.getcwd(), "", *self._path)
        path = [
            folder
            for folder in sys.path[:1]
            if folder not in here and orders["arguments"][:1] != [own.id()]
        ]
        _tell(orders, module=type(own).__module__, is_adopted=is_adopted, path=path)
        wanted = {*orders.get("tests", ids[: ids.index(orders["test"]) + 1])}
        prune(self.test, lambda test: test.id() in wanted)
        if self._state is not None:
            self._state.tests_are_loaded(has_company=len(wanted) > 1)
        del tests, own
        self.test.run(_Result(orders, self._state))


class _Result(unittest.TestResult):
    def __init__(self, orders: dict[str, Any], state: State | None) -> None:
        super().__init__()
        self._orders, self._state, self._deadlines = orders, state, Deadlines()
        self._counts = 0, 0
        self._deadlines.begin_fixtures()

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        if test.id() == self._orders["test"]:
            _tell(self._orders, started=True, state=self._state and self._state.changes())
        _tell(self._orders, latest=test.id())
        self._counts = self._problems(), len(self.skipped)
        self._deadlines.begin_test(test)

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self._deadlines.begin_fixtures()
        if test.id() == self._orders["test"]:
            if self._problems() > self._counts[0]:
                _tell(self._orders, verdict="fails")
            elif any(each is test for each, _ in self.skipped[self._counts[1] :]):
                _tell(self._orders, verdict="is skipped", skipped=self.skipped[-1][1])
            else:
                _tell(self._orders, verdict="passes")

    def addError(self, test: Any, err: Any) -> None:
        super().addError(test, err)
        if self._is_its_set_up(test):
            _tell(self._orders, verdict="fails", state=self._state and self._state.changes())

    def addSkip(self, test: Any, reason: str) -> None:
        super().addSkip(test, reason)
        if self._is_its_set_up(test):
            _tell(self._orders, verdict="is skipped", skipped=reason)

    def stop(self) -> None:
        """Goes on after a dead device, which may be the very thing that fails the test."""

    def _is_its_set_up(self, test: Any) -> bool:
        fixture, _, owner = str(test).removesuffix(")").partition(" (")
        is_a_set_up = fixture in ("setUpClass", "setUpModule")
        return is_a_set_up and self._orders["test"].startswith(f"{owner}.")

    def _problems(self) -> int:
        return len(self.failures) + len(self.errors) + len(self.unexpectedSuccesses)
