"""Shards, the journal and the header, for every test that pytest runs."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from .. import _settings
from .._errors import UsageError
from .._journal import environment, outcomes, shards
from .._journal.writer import Journal
from .._report import rerun
from .._report.events import PASSED, Event, Kind
from .._report.ids import dotted
from .._report.runner import LISTENER_ATTRIBUTE

_SPLIT = "torchtestkit_split"
_HEARD = pytest.StashKey[dict[str, Any]]()


def register(config: pytest.Config) -> None:
    try:
        settings = _settings.current()
    except UsageError as error:
        # A project that does not use the kit may have its own idea of `RUN_SLOW`.
        if any(name in str(error).upper() for name in ("REPORT", "SHARD", "TIMINGS")):
            raise pytest.UsageError(str(error)) from None
        return
    finally:
        _settings.forget()  # A conftest or a test module may yet set a switch.
    config.pluginmanager.register(Header(), "torchtestkit-header")
    if settings.shard is not None or settings.report is not None:
        config.pluginmanager.register(WholeRun(config), "torchtestkit-journal")


class Header:
    def pytest_report_header(self) -> list[str]:
        found = environment.describe(with_devices=False)
        try:
            return [] if found["torch"] == "none" else [_line(environment.lines(found))]
        finally:
            _settings.forget()

    def pytest_report_collectionfinish(self, config: pytest.Config) -> list[str]:
        """The rest needs torch, which by now the kit's tests have imported if there are any."""
        if "torchtestkit._cases.common" not in sys.modules or config.getoption("verbose") < 0:
            return []
        found = environment.describe(with_devices=True)
        return [_line([f"NCCL: {found['nccl']}", f"devices: {found['devices']}"])]


def _line(parts: Sequence[str]) -> str:
    return f"torchtestkit: {'; '.join(parts)}"


class WholeRun:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._journal: Journal | None = None
        self._parts: dict[str, list[dict[str, Any]]] = {}
        self._split: dict[str, Any] = {}
        self._is_planned = False

    def _id(self, nodeid: str) -> str:
        file, _, names = nodeid.partition("::")
        names, bracket, parameters = names.partition("[")
        module = dotted(os.path.normpath(self._config.rootpath / file))
        return ".".join([module, *filter(None, names.split("::"))]) + bracket + parameters

    # Where the tests run.

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ids = [self._id(item.nodeid) for item in items]
        try:
            own, split = shards.select(ids)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        self._split = {"split": split, "is_empty": bool(ids) and not own}
        getattr(self._config, "workeroutput", {})[_SPLIT] = self._split
        if others := [item for item, test in zip(items, ids, strict=True) if test not in own]:
            self._config.hook.pytest_deselected(items=others)
            items[:] = [item for item, test in zip(items, ids, strict=True) if test in own]

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        def listen(fields: dict[str, Any]) -> None:
            item.stash[_HEARD] = fields

        setattr(item, LISTENER_ATTRIBUTE, lambda *verdict: listen(outcomes.of_kit_test(*verdict)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        heard = item.stash.get(_HEARD, {}) if call.when == "call" else {}
        is_as_heard = heard and ("failures" in heard) == report.failed
        if not is_as_heard or (heard["verdict"] == Kind.PASS.value and not report.passed):
            kept = {key: heard[key] for key in heard.keys() - {"failures", "reason"}}
            heard = kept | _outcome(report, call, is_fixture=call.when != "call")
        report.ttk_journal = heard  # Reports travel from xdist's workers.

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        if isinstance(report, pytest.CollectReport):
            report.ttk_journal = _outcome(report, call, is_fixture=True)

    # Where they are reported.

    def pytest_sessionstart(self) -> None:
        if not hasattr(self._config, "workerinput") and not self._config.getoption("collectonly"):
            try:
                self._journal = Journal.if_wanted("pytest")
            except UsageError as error:
                raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if self._journal is not None and not self._is_planned:
            self._is_planned = True
            self._journal.plan(list(map(self._id, ids)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._split = getattr(node, "workeroutput", {}).get(_SPLIT, self._split)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._journal is not None and not report.passed:
            fields = getattr(report, "ttk_journal", None) or _outcome(report, None, is_fixture=True)
            self._finish(report.nodeid, fields | {"scope": self._id(report.nodeid)})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._journal is not None:
            self._journal.start(self._id(nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._journal is None:
            return
        is_crash = report.when not in ("setup", "call", "teardown")
        part = getattr(report, "ttk_journal", None) or _outcome(report, None, is_fixture=is_crash)
        parts = self._parts.setdefault(report.nodeid, [])
        if hasattr(report, "context"):  # Of a subtest, whose time is its test's too.
            parts += [part] if report.failed else []
        elif report.when == "call" or not report.passed or parts[1:] or report.when == "setup":
            parts.append(part | {"seconds": report.duration, "when": report.when})
        if report.when == "teardown" or is_crash:
            self._finish(report.nodeid, _joined(self._parts.pop(report.nodeid)))

    def _finish(self, nodeid: str, fields: dict[str, Any]) -> None:
        if self._journal is not None and fields:
            if "failures" in fields:
                file, colons, names = nodeid.partition("::")
                node = rerun.short_path(self._config.rootpath / file) + colons + names
                fields["rerun"] = rerun.command("-m", "pytest", node)
            self._journal.finish(self._id(nodeid), fields)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        status = session.exitstatus
        if status == pytest.ExitCode.NO_TESTS_COLLECTED and self._split.get("is_empty"):
            session.exitstatus = pytest.ExitCode.OK
        if self._journal is not None:
            if self._split.get("split"):
                self._journal.add(split=self._split["split"])
            broken = (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
            self._journal.close(is_whole=self._is_planned and status not in broken)


def _outcome(report: Any, call: pytest.CallInfo[Any] | None, *, is_fixture: bool) -> dict[str, Any]:
    """As pytest saw one phase, with its own marks applied."""
    if hasattr(report, "wasxfail") and report.skipped:
        return outcomes.outcome([Event(Kind.EXPECTED_FAILURE, reason=report.wasxfail)])
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        return outcomes.outcome([Event(Kind.SKIP, reason=str(reason).removeprefix("Skipped: "))])
    if not report.failed:
        return outcomes.outcome([PASSED])
    if call is None or call.excinfo is None:
        text = report.longreprtext
        failure = outcomes.crash("pytest", text.strip().rpartition("\n")[2], text)
        return {"verdict": Kind.ERROR.value, "failures": [failure]}
    error = call.excinfo.value
    if isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__ or error
    is_failure = isinstance(error, AssertionError | pytest.fail.Exception) and not is_fixture
    failure = outcomes.failure(error)
    failure["text"] = outcomes.shortened(report.longreprtext or "".join(traceback.format_exception(error)))
    return {"verdict": (Kind.FAILURE if is_failure else Kind.ERROR).value, "failures": [failure]}


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """The phases as one record; or nothing, if the test was interrupted before it was called."""
    told = [p for p in parts if p.get("when") == "call" or p["verdict"] != Kind.PASS.value]
    own = [part for part in told if "source" in part and "failures" in part]
    failures = [failure for part in own or told for failure in part.get("failures", ())]
    if own:  # A kit test has told of its subtests itself.
        failures += [f for p in told if p.get("when") == "teardown" for f in p.get("failures", ())]
    if not told:
        return {}
    decisive = next((part for part in own or told if "failures" in part), told[0])
    fields = {key: value for part in (*told, decisive) for key, value in part.items()}
    fields["seconds"] = round(sum(part.get("seconds", 0) for part in parts), 6)
    fields.pop("when", None)
    return fields | ({"failures": failures} if failures else {})
