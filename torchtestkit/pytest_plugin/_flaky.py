"""Shows the attempts that `_retrying.py` has repeated, in the process that reports the tests."""

from __future__ import annotations

from typing import Any

import pytest

from .._outcomes.flaky import flaky_lines
from . import _phases


class Flaky:
    def __init__(self) -> None:
        self._first_failures: dict[str, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        return ("rerun", "R", ("RERUN", {"yellow": True})) if _phases.is_retried(report) else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "ttk_flaky"):
            self._first_failures[report.nodeid] = report.ttk_flaky

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in flaky_lines(self._first_failures):
            terminalreporter.write_line(line, yellow=True)
