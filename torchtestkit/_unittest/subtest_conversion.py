"""Converts between the engine's `Subtest` and `unittest`'s private class, which runners expect."""

from __future__ import annotations

import unittest
from typing import Any

from .._outcomes.events import Subtest
from .._outcomes.tracebacks import safe_text

_case: Any = unittest.case


def from_unittest(test: Any) -> Subtest | None:
    """Returns `None` if `test` is a whole test."""
    if not isinstance(test, _case._SubTest):
        return None
    has_message = test._message is not _case._subtest_msg_sentinel
    return Subtest(safe_text(str, test._message) if has_message else None, dict(test.params))


def as_unittest(test: unittest.TestCase, subtest: Subtest | None) -> Any:
    """Returns `test` itself if there is no `subtest`."""
    if subtest is None:
        return test
    message = _case._subtest_msg_sentinel if subtest.message is None else subtest.message
    return _case._SubTest(test, message, subtest.params)
