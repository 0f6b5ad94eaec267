"""Writes the journal, for every test that pytest runs."""

from __future__ import annotations

import sys
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from .._base import paths
from .._base.kit_class import case_of
from .._ci.journal import records
from .._ci.journal.writer import Journal
from .._ci.known_failures.due import due
from .._outcomes import rerun
from .._unittest.reporter import LISTENER_ATTRIBUTE
from . import _phases
from ._options import as_usage_errors
from ._shards import Shards, id_of_node
from ._wrappers import result_of

_TOLD = pytest.StashKey[_phases.Fields]()
_FILTERS = ("ignore", "ignore_glob", "lf", "pyargs")  # These leave tests out without deselecting.
_BROKEN = (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)


class Describing:
    """Adds journal fields to each report where the test runs, so xdist's workers send them too."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        def listen(*verdict: Any) -> None:
            item.stash[_TOLD] = records.of_kit_test(*verdict)

        setattr(item, LISTENER_ATTRIBUTE, listen)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        if (report := result_of((yield))) is None:
            return
        told = item.stash.get(_TOLD, None) if call.when == "call" else None
        report.ttk_journal = _phases.describe(report, call.excinfo and call.excinfo.value, told)
        if call.when == "setup":
            report.ttk_journal |= records.about(
                case_of(item) or case_of(getattr(item, "instance", None))
            )

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        if report.when == "collect":
            report.ttk_journal = _phases.describe(report, call.excinfo and call.excinfo.value)


class Writing:
    """Writes the journal, in the process that receives pytest's reports."""

    def __init__(self, config: pytest.Config, shards: Shards, journal: Journal) -> None:
        self._config, self._shards, self._journal = config, shards, journal
        self._reports: dict[str, list[pytest.TestReport]] = {}
        self._retried: dict[str, list[_phases.Fields]] = {}
        """The attempts at each test that failed, and that a plugin has had tried again."""
        self._is_planned = False

    @classmethod
    def if_wanted(cls, config: pytest.Config, shards: Shards) -> Writing | None:
        runs_nothing = any(map(config.getoption, ("collectonly", "help", "markers")))
        if runs_nothing or hasattr(config, "workerinput"):
            return None
        with as_usage_errors():
            journal = Journal.if_wanted("pytest")
        return None if journal is None else cls(config, shards, journal)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if not self._is_planned:
            self._is_planned = True
            self._journal.plan([id_of_node(self._config, nodeid) for nodeid in ids])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            fields = getattr(report, "ttk_journal", None) or _phases.describe(report)
            self._finish(report.nodeid, fields | {"scope": id_of_node(self._config, report.nodeid)})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._journal.start(id_of_node(self._config, nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        nodeid = report.nodeid
        if report.when == "setup":
            self._reports.pop(nodeid, None)  # An attempt that was tried again may have no end.
        reports = self._reports.setdefault(nodeid, [])
        if _phases.is_retried(report) and not any(map(_phases.is_retried, reports)):
            self._retried.setdefault(nodeid, []).append(_phases.of_a_retried(report))
        reports.append(report)
        # After the teardown, or a worker's crash, there is nothing more to come.
        if report.when not in ("setup", "call"):
            del self._reports[nodeid]
            if not any(map(_phases.is_retried, reports)) and (fields := _phases.joined(reports)):
                self._finish(nodeid, records.after_retries(fields, self._retried.pop(nodeid, ())))

    def _finish(self, nodeid: str, fields: _phases.Fields) -> None:
        if "failures" in fields:
            file, colons, names = nodeid.partition("::")
            node = paths.short_path(self._config.rootpath / file) + colons + names
            fields["rerun"] = rerun.command("-m", "pytest", node)
        self._journal.finish(id_of_node(self._config, nodeid), fields)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._journal.selection(self._shards.split, due(self._whole_places()))
        self._journal.close(is_whole=self._is_planned and session.exitstatus not in _BROKEN)
        if self._journal.problem is not None and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_unconfigure(self) -> None:
        if self._journal.problem is not None:
            print(f"torchtestkit: {self._journal.problem}", file=sys.stderr)

    def _whole_places(self) -> list[Path]:
        """Returns the folders and files from which no test was left out, except by sharding."""
        config = self._config
        if not self._shards.is_unfiltered or any(config.getoption(name, None) for name in _FILTERS):
            return []
        given = config.getoption("file_or_dir") or ["."]
        return [config.invocation_params.dir / each for each in given if "::" not in each]
