"""Under `TORCHTESTKIT_RETRIES`, runs a failed item again, with fresh function fixtures.

An attempt's reports are held back until it is known whether they are the verdict. Of an attempt
that is not, one report is logged with the outcome `rerun`, as pytest-rerunfailures does it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import pytest

from .._ci import afresh
from .._unittest.reporter import REPORTER_ATTRIBUTE
from . import _internals, _phases
from ._collection import case_of_node
from ._item_test import replaced

Reports = list[pytest.TestReport]


class Retrying:
    def __init__(self, retries: int) -> None:
        self._retries = retries

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        if case_of_node(item) is None or item.config.getoption("usepdb", False):
            return None
        hooks = item.ihook
        hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._until_it_passes(item, lambda: self._attempt(item, nextitem)):
            hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _until_it_passes(self, item: pytest.Item, attempt: Callable[[], Reports]) -> Reports:
        """Returns the reports to log. Only a pass replaces the first attempt."""
        first = latest = attempt()
        superseded: Reports = []
        for left in range(self._retries, 0, -1):
            failed = next((report for report in latest if report.failed), None)
            if failed is None or any(getattr(report, "ttk_misused", False) for report in latest):
                break
            superseded.append(_as_superseded(failed))
            if _killed_a_device(latest):
                rerun = getattr(item, REPORTER_ATTRIBUTE).rerun_command()
                is_compiled = case_of_node(item).variant.compiled
                more = afresh.attempts_to_pass(rerun, left, is_compiled=is_compiled)
                return [*superseded * more, *_as_passed(latest, superseded)] if more else latest
            _internals.forget_instance(item)
            _internals.forget_failed_fixtures(item)
            latest = attempt()
            if _has_passed(latest):
                return [*superseded, *_as_flaky(latest, superseded)]
        return latest if _killed_a_device(latest) else first

    def _attempt(self, item: pytest.Item, nextitem: pytest.Item | None) -> Reports:
        reports: Reports = []
        hooks_of = item.session.gethookproxy
        with replaced(item.session, "gethookproxy", lambda path: _Holding(hooks_of(path), reports)):
            _internals.run_later_protocols(self, item, nextitem)
        return reports


class _Holding:
    """Stands for pytest's hooks, and keeps what would have been logged."""

    def __init__(self, hooks: Any, reports: Reports) -> None:
        self._hooks, self._reports = hooks, reports

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logstart(self, **ignored: object) -> None:
        """Does nothing, since all the attempts are one test."""

    pytest_runtest_logfinish = pytest_runtest_logstart


def _has_passed(reports: Reports) -> bool:
    calls = [r for r in reports if r.when == "call" and not _phases.is_of_a_subtest(r)]
    return bool(calls) and calls[-1].passed and not any(report.failed for report in reports)


def _killed_a_device(reports: Reports) -> bool:
    return any(getattr(report, "ttk_killed_device", False) for report in reports)


def _as_superseded(failed: pytest.TestReport) -> pytest.TestReport:
    """Returns the report as one of a set-up, which readers take for the start of an attempt."""
    report: Any = copy.copy(failed)
    report.outcome, report.when, report.ttk_killed_device = "rerun", "setup", False
    return report  # type: ignore[no-any-return]


def _as_flaky(reports: Reports, superseded: Reports) -> Reports:
    crash = getattr(superseded[0].longrepr, "reprcrash", None)
    reason = crash.message if crash else superseded[0].longreprtext
    for report in reports:
        report.ttk_flaky = reason  # type: ignore[attr-defined]
        report.user_properties.append(("flaky", superseded[0].longreprtext))
    return reports


def _as_passed(reports: Reports, superseded: Reports) -> Reports:
    """Returns the reports of a pass, for a test that has passed in another process."""
    phases = [copy.copy(reports[0]) for _ in range(3)]
    for report, when in zip(phases, ("setup", "call", "teardown"), strict=True):
        told = {k: v for k, v in getattr(report, "ttk_journal", {}).items() if k != "failures"}
        vars(report).update(when=when, outcome="passed", longrepr=None, user_properties=[])
        vars(report).update(
            ttk_journal=told | {"verdict": "pass"}, ttk_killed_device=when == "call"
        )
    return _as_flaky(phases, superseded)
