"""Takes the items that have a case through the engine, in the runner's process."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import pytest

from .._base.kit_class import case_of, is_kit_class
from .._execution import engine
from .._execution.interfaces import Test
from .._execution.recorder import Recorder
from .._execution.triage import triage
from .._ranks.choose_executor import choose_executor
from .._settings import reach
from .._unittest.reporter import REPORTER_ATTRIBUTE
from . import _children, _internals, _late_marks
from ._attempt import Attempt
from ._collection import case_of_node
from ._file_locks import FileLocks
from ._item_test import engine_test, give_host, replaced
from ._methods import MethodWithFixtures
from ._seeds import Seeds
from ._surrounding import Surrounding
from ._variants import case_to_run
from ._verdicts import Verdicts
from ._wrappers import result_of


class Running(Surrounding):
    def __init__(self, seeds: Seeds) -> None:
        super().__init__(seeds)
        self._verdicts: Verdicts | None = None
        self._of_triage: Recorder | None = None
        """While triage runs an item again, this recorder takes the events."""
        self._children = _children.Children()
        self._elsewhere: Callable[[], None] | None = None
        """This runs the current item in child processes, if it is one for those."""
        self._locks: FileLocks | None = None
        """This is set if the run has a test for child processes."""

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(map(_is_for_children, session.items)):
            self._locks = FileLocks(_children.notes_folder)

    @pytest.hookimpl(specname="pytest_fixture_setup", hookwrapper=True)
    def pytest_fixture_setup_sharing_locks(self, request: Any) -> Generator[None, Any, None]:
        locks = None if request.scope == "function" else self._locks
        with nullcontext() if locks is None else locks.sharing(request):
            yield

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        """Runs pytest's own phases, but logs the call only when the guards have ended."""
        if not _is_ours(item) or item.config.getoption("setupshow", False):
            return None
        if (
            result := _internals.run_later_protocols(self, item, nextitem, but_pytests=True)
        ) is not None:
            return result
        hooks, reports = item.ihook, []
        hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        try:
            if _internals.run_phase(item, "setup", log=True).passed:
                reports.append(_internals.run_phase(item, "call", log=False))
            if item.session.shouldfail or item.session.shouldstop:
                nextitem = None
            attempt, verdicts = self.attempt, self._verdicts
            reports.append(_internals.run_phase(item, "teardown", log=False, nextitem=nextitem))
            if attempt and verdicts and reports[0].failed and reports[1:]:
                self._triage(attempt, verdicts, nextitem)
        finally:
            for report in reports:
                hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _triage(self, attempt: Attempt, verdicts: Verdicts, nextitem: pytest.Item | None) -> None:
        item, reporter = attempt.item, getattr(attempt.item, REPORTER_ATTRIBUTE)

        def execute(recorder: Recorder) -> None:
            self._of_triage = recorder
            try:
                _internals.run_unlogged(item, nextitem)
            finally:
                self._of_triage = None

        # pytest would log the subtests of each rerun.
        if attempt.test.case.variant.compiled and reporter.may_rerun and not verdicts.has_subtests:
            triage(attempt.test, attempt.recorder, execute)
            self._verdicts = verdicts
            verdicts.remake()
            self._verdicts = None

    def begin(self, item: pytest.Item) -> AbstractContextManager[object]:
        self._verdicts = self._elsewhere = None
        if not isinstance(item, pytest.Function) or case_of_node(item) is None:
            return nullcontext()
        if (case := case_to_run(item)) is None:  # A kit class runs its own test, in the call.
            is_elsewhere = case_of_node(item).runs_in_children
            return self._children.setting_up(item) if is_elsewhere else nullcontext()
        test, recorder = engine_test(item, case), self._of_triage or Recorder()
        if self._of_triage is None:
            self._verdicts = Verdicts(item, test, recorder)
        if not case.runs_in_children:
            return self.begin_attempt(Attempt(item, test, recorder))
        self._elsewhere = partial(self._run_in_children, item, test, recorder)
        return self._children.setting_up(item)

    def call(self, item: pytest.Item) -> AbstractContextManager[object]:
        stack = ExitStack()
        if self._elsewhere is not None:
            stack.enter_context(replaced(item, "runtest", self._elsewhere))
        elif isinstance(item, pytest.Function) and is_kit_class(item.cls):
            self._children.note(item)
            give_host(item)
        if _is_for_children(item):
            stack.enter_context(_late_marks.taking(item, _children.notes_folder()))
        return stack

    def _run_in_children(self, item: pytest.Function, test: Test, recorder: Recorder) -> None:
        assert self._verdicts is not None
        reporter = getattr(item, REPORTER_ATTRIBUTE)
        recorder.terminal = reporter.terminal
        self._children.note(item)
        self._verdicts.of_children = engine.run(
            test, choose_executor(test.case), recorder, may_rerun=reporter.may_rerun
        )

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_amend(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        """Runs after pytest has found a `unittest` test's exception, and before it reports."""
        if self._of_triage is not None:
            if call.excinfo is not None:
                self._of_triage.raised(call.excinfo.value)
        elif (verdicts := self._verdicts) is not None and verdicts.item is item:
            is_subtest = self.attempt is not None and self.attempt.is_calling
            (verdicts.amend_subtest if is_subtest else verdicts.amend)(call)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report, verdicts = result_of((yield)), self._verdicts
        if report is not None and call.when == "setup":
            report.ttk_traits = reach.traits_of(case_of_node(item))  # It travels from a worker.
        if report is None or verdicts is None:
            return
        if call.when == "teardown":
            verdicts.remake_if_needed()
            self._verdicts = self._elsewhere = None
        else:
            verdicts.hold(call, report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._verdicts is not None and self._verdicts.held is report:
            self._verdicts.held = None


def _is_for_children(item: pytest.Item) -> bool:
    return (case := case_of_node(item)) is not None and case.runs_in_children


def _is_ours(item: pytest.Item) -> bool:
    return isinstance(item, MethodWithFixtures) or case_of(item) is not None
