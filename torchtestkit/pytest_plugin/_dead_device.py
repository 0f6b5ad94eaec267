"""After a dead device, replaces xdist's worker, or else stops and says how to go on."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from typing import Any

import pytest

from .._outcomes import rerun
from .._unittest.reporter import REPORTER_ATTRIBUTE, stop_notice
from . import _internals
from ._wrappers import result_of

_REPLACEABLE = "torchtestkit_replaceable"
_CAN_REQUEUE = ("load", "worksteal")


class DeadDevices:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: pytest.Session | None = None
        self._must_leave = False
        self._fatal_call: pytest.CallInfo[None] | None = None
        """This is the phase that killed the device. Triage or a guard may have it reported anew."""
        self._finished: set[str] = set()
        self._culprits: list[pytest.TestReport] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if (after := self._config.getoption("ttk_after")) is not None:
            ids = [item.nodeid for item in items]
            if after not in ids:
                raise pytest.UsageError(f"--ttk-after={after} is none of the selected tests.")
            count = ids.index(after) + 1
            self._config.hook.pytest_deselected(items=items[:count])
            del items[:count]

    # These hooks act in the process that runs the tests.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if self._must_leave:
            # xdist replaces a worker only if it crashes, so the fixtures are ended by hand.
            with contextlib.suppress(BaseException):
                _internals.tear_down(item.session, keep=None)
            os._exit(1)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        if (report := result_of((yield))) is None:
            return
        if call is self._fatal_call:
            report.ttk_killed_device = True
        reporter = getattr(item, REPORTER_ATTRIBUTE, None)
        if reporter is None or self._must_leave or item.session.shouldfail:
            return
        if reporter.killed_device or (report.failed and call.when != "call" and not _is_usable()):
            report.ttk_killed_device = True  # Reports travel from xdist's workers.
            self._fatal_call = call
            if getattr(self._config, "workerinput", {}).get(_REPLACEABLE):
                self._must_leave = True
            else:
                item.session.shouldfail = "stopping: the device is unusable"

    # These hooks act in the process that reports the tests.

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_REPLACEABLE] = self._config.getoption("dist") in _CAN_REQUEUE

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when in ("teardown", "???"):  # "???" is xdist's phase for a crash.
            self._finished.add(report.nodeid)
        if getattr(report, "ttk_killed_device", False):
            self._culprits.append(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Requeues the tests of a worker that left on purpose, or xdist would blame the first."""
        last = next((r for r in self._culprits if getattr(r, "node", None) is node), None)
        if error and last is not None and node.workerinput[_REPLACEABLE]:
            scheduler = self._config.pluginmanager.getplugin("dsession").sched
            waiting = scheduler.node2pending.get(node, [])
            # The culprit is still among the waiting tests if the worker did crash, in its teardown.
            others = [n for n in waiting if scheduler.collection[n] != last.nodeid]
            scheduler.pending[:0] = others
            waiting[:] = [n for n in waiting if n not in others]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._culprits or self._session is None:
            return
        not_run, last = self._session.testscollected - len(self._finished), self._culprits[-1]
        given = [a for a in self._config.invocation_params.args if not a.startswith("--ttk-after=")]
        if not hasattr(last, "node"):
            more = [f"--ttk-after={last.nodeid}"]
        elif not last.node.workerinput[_REPLACEABLE]:
            more = ["--dist=load"]
        elif not_run > 0:
            more = [f"--max-worker-restart={self._session.testscollected}"]
        else:
            for culprit in self._culprits:
                terminalreporter.write_line(f"{culprit.nodeid} left its worker's device unusable.")
            return
        command = rerun.command("-m", "pytest", *given, *more, whole_run=True)
        terminalreporter.write_line(stop_notice(last.nodeid, not_run, command), red=True, bold=True)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_whole = len(self._finished) >= session.testscollected
        are_flaky = is_whole and all(hasattr(report, "ttk_flaky") for report in self._culprits)
        if self._culprits and not are_flaky and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _is_usable() -> bool:
    from .._devices import health

    return health.is_usable()
