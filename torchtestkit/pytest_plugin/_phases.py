"""Turns pytest's reports of a test's phases into the journal's fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest

from .._ci.journal import records
from .._outcomes.events import PASSED, Event, Kind

Fields = dict[str, Any]


def describe(report: Any, error: BaseException | None = None, told: Fields | None = None) -> Fields:
    """Returns the journal's fields for one report.

    `told` is a kit test's own account of its verdict. That account is fuller than the report, but
    pytest's marks may overrule it.
    """
    seen = _as_pytest_saw(report, error)
    if not told:
        return seen
    agree = report.failed == (
        "failures" in told or told["verdict"] == Kind.UNEXPECTED_SUCCESS.value
    )
    if agree and (report.passed or told["verdict"] != Kind.PASS.value):
        return told
    return {key: told[key] for key in told.keys() - {"failures", "reason"}} | seen


def _as_pytest_saw(report: Any, error: BaseException | None) -> Fields:
    if report.skipped and hasattr(report, "wasxfail"):
        return records.outcome([Event(Kind.EXPECTED_FAILURE, reason=report.wasxfail)])
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        return records.outcome([Event(Kind.SKIP, reason=str(reason).removeprefix("Skipped: "))])
    if not report.failed:
        return records.outcome([PASSED])
    text = report.longreprtext
    if error is None:  # A worker crashed, or a strict xfail passed.
        failure = records.crash("pytest", text.strip().rpartition("\n")[2], text)
    else:
        is_wrapped = isinstance(error, pytest.Collector.CollectError) and error.__cause__
        failure = records.failure(error.__cause__ if is_wrapped else error)  # type: ignore[arg-type]
        failure["text"] = records.shortened(text) or failure["text"]
    is_failure = report.when == "call" and isinstance(error, AssertionError | pytest.fail.Exception)
    return {"verdict": (Kind.FAILURE if is_failure else Kind.ERROR).value, "failures": [failure]}


def joined(reports: Sequence[Any]) -> Fields | None:
    """Joins a test's reports into one record, or `None` if it was interrupted before a verdict."""
    phases = [report for report in reports if not is_of_a_subtest(report)]
    parts = [_fields(report) for report in phases if report.when == "call" or not report.passed]
    # A kit test's own account already includes its subtests.
    if not any("source" in _fields(report) for report in phases):
        parts[:0] = [_fields(each) for each in reports if is_of_a_subtest(each) and each.failed]
    if not parts:
        return None
    failures = [failure for part in parts for failure in part.get("failures", ())]
    decisive = next((part for part in parts if "failures" in part), parts[0])
    fields = {
        key: value for part in (_fields(phases[0]), *parts, decisive) for key, value in part.items()
    }
    fields["seconds"] = round(sum(report.duration for report in phases), 6)
    if failures and (printed := _printed(reports[-1])):
        fields["output"] = printed
    return fields | ({"failures": failures} if failures else {})


def _printed(report: Any) -> str:
    """Returns what pytest has captured. A test's last report holds that of all its phases."""
    sections = (text for name, text in report.sections if name.startswith("Captured std"))
    return records.shortened("".join(sections))


def is_retried(report: Any) -> bool:
    """A plugin that will try a test again gives the failed report an outcome such as `rerun`."""
    return report.outcome not in ("passed", "failed", "skipped")


def of_a_retried(report: Any) -> Fields:
    """The failure was described before the plugin changed the outcome, unless a worker crashed."""
    fields = getattr(report, "ttk_journal", {})
    text = report.longreprtext
    return fields if "failures" in fields else {"failures": [records.crash("pytest", text, text)]}


def _fields(report: Any) -> Fields:
    return getattr(report, "ttk_journal", None) or describe(report)


def is_of_a_subtest(report: Any) -> bool:
    return hasattr(report, "context")
