"""Defines the events of a test: its failures, errors and skips. A verdict is a list of events."""

from __future__ import annotations

import enum
import sys
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.errors import UsageError


class Kind(enum.Enum):
    PASS = "pass"
    FAILURE = "failure"
    ERROR = "error"
    SKIP = "skip"
    EXPECTED_FAILURE = "expected failure"
    UNEXPECTED_SUCCESS = "unexpected success"


@dataclass(frozen=True, eq=False)
class Subtest:
    """Names a part of a test that can fail or skip while the rest of the test goes on."""

    message: str | None
    params: Mapping[str, Any]

    def __str__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self.params.items())
        parts = [f"[{self.message}]"] * (self.message is not None) + [f"({params})"] * bool(params)
        return " ".join(parts) or "(<subtest>)"


@dataclass(frozen=True)
class Event:
    """Records one thing that happened in a test. A failure or an error is called a problem."""

    kind: Kind
    error: BaseException | None = None
    reason: str = ""
    """This says why the test was skipped, or why its failure is expected."""
    subtest: Subtest | None = None
    foreseen: bool = False
    """Whether an expected-failure mark describes this problem."""
    in_body: bool = False
    """Whether this problem is of a sort that an expected-failure mark could have described."""
    inexcusable: bool = False
    """Whether this problem fails the test even under a runner's own expected-failure marks."""

    @property
    def is_problem(self) -> bool:
        return self.kind is Kind.FAILURE or self.kind is Kind.ERROR


PASSED = Event(Kind.PASS)

STALE = "The test passed, but"
"""A failure begins with these words when a test passes that was expected to fail."""


class DeadDevice(RuntimeError):
    """The device raised on being synchronised, so nothing more can run in this process."""

    __module__ = "torchtestkit"


class Timeout(BaseException):
    """The test ran too long. This is no `Exception`, so that a retry loop lets it through."""

    __module__ = "torchtestkit"


def kind_of(error: BaseException, failure_type: type[BaseException] = AssertionError) -> Kind:
    """Returns what raising `error` means for a test."""
    if isinstance(error, unittest.SkipTest):
        return Kind.SKIP
    if isinstance(error, failure_type | AssertionError | Timeout):
        return Kind.FAILURE
    # `pytest.skip()` and its kin mean the same under every runner, and in ranks.
    if (pytest := sys.modules.get("pytest")) is not None:
        for outcome, kind in (
            (pytest.skip, Kind.SKIP),
            (pytest.xfail, Kind.EXPECTED_FAILURE),
            (pytest.fail, Kind.FAILURE),
        ):
            if isinstance(error, outcome.Exception):
                return kind
    return Kind.ERROR


def is_never_foreseen(error: BaseException) -> bool:
    """Says whether no mark may excuse `error`, be it the kit's mark or a runner's."""
    return any(isinstance(bug, UsageError | DeadDevice | Timeout) for bug in bugs_in(error))


def bugs_in(error: BaseException) -> Sequence[BaseException]:
    """Unpacks exception groups, since hypothesis raises a group when it finds several bugs."""
    is_group = type(error).__name__ in ("ExceptionGroup", "BaseExceptionGroup")
    members = getattr(error, "exceptions", ()) if is_group else ()
    return [bug for member in members for bug in bugs_in(member)] or [error]
