"""Keeps a switch from doing nothing in silence, whoever's tests the run has."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from .. import _settings
from .._base.errors import UsageError
from .._settings import reach
from .._unittest import demands
from ._collection import case_of_node


class Switches:
    def __init__(self, config: pytest.Config, adopts: bool) -> None:
        self._config, self._adopts = config, adopts
        self._traits: set[str] | None = None
        """This has the traits of the tests that have run, or is `None` until one has."""

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if self._adopts and isinstance(collector, pytest.Module):
            with _settings.previewed(), contextlib.suppress(UsageError):
                demands.install_simulator()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[Any]) -> None:
        """Reports a switch that cannot be obeyed as a collection error, which xdist shows."""
        try:
            demands.check(has_cases=any(map(case_of_node, items)))
        except UsageError as error:
            if not session.testsfailed:  # A kit class has said the same, as it was defined.
                report = pytest.CollectReport("", "failed", f"UsageError: {error}", [])
                self._config.hook.pytest_collectreport(report=report)
            items.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._traits = {*(self._traits or ()), *getattr(report, "ttk_traits", ())}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, Any, None]:
        yield
        if self._traits is not None:
            with contextlib.suppress(UsageError):
                for line in reach.notice(_settings.own(), self._traits):
                    terminalreporter.write_line(line, yellow=True, bold=True)
