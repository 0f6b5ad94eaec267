"""The things that can happen in a test."""

from __future__ import annotations

import enum
import unittest
from dataclasses import dataclass


class Kind(enum.Enum):
    PASS = "pass"
    FAILURE = "failure"
    ERROR = "error"
    SKIP = "skip"
    EXPECTED_FAILURE = "expected failure"
    UNEXPECTED_SUCCESS = "unexpected success"


@dataclass(frozen=True)
class Event:
    kind: Kind
    error: BaseException | None = None
    reason: str = ""
    """Why a test was skipped, or why its failure is expected."""
    subtest: unittest.TestCase | None = None
    foreseen: bool = False
    """For a problem: an expected-failure mark describes it."""
    in_body: bool = False
    """For a problem: an expected-failure mark could have described it."""
    inexcusable: bool = False
    """For a problem: not even a runner's own expected-failure marks may cover it."""

    @property
    def is_problem(self) -> bool:
        return self.kind is Kind.FAILURE or self.kind is Kind.ERROR


PASSED = Event(Kind.PASS)
STALE = "The test passed, but"
"""How the failure of a test that was expected to fail begins."""


class DeadDevice(RuntimeError):
    """The device raised on being synchronised, so nothing more can run in this process."""

    __module__ = "torchtestkit"
