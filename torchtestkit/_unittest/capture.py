"""Defines the result object for `unittest`'s own `run()`, which turns each call into an event."""

from __future__ import annotations

import sys
import unittest
from typing import Any

from .._execution.guards.timeout import has_expired
from .._execution.recorder import Recorder
from .._outcomes.events import Event, Kind
from . import subtest_conversion


class Capture(unittest.TestResult):
    def __init__(self, test: object, recorder: Recorder, real: Any = None) -> None:
        """`real` is the runner's own result, if the test runs in the runner's process."""
        super().__init__()
        self._test, self._recorder, self._real = test, recorder, real

    def __getattr__(self, name: str) -> Any:
        # Some base classes reach through `self._outcome.result` for their own runner's extras.
        return getattr(vars(self).get("_real"), name)

    # `TestResult.__init__` assigns to these three attributes, which here are derived from the
    # events.

    failures = property(lambda self: self._listed(Kind.FAILURE), lambda self, _: None)
    errors = property(lambda self: self._listed(Kind.ERROR), lambda self, _: None)
    failfast = property(lambda self: self._ends_at_a_subtest(), lambda self, _: None)

    def _listed(self, kind: Kind) -> list[tuple[object, str]]:
        """Builds `failures` or `errors`, which a `tearDown` may read to see if its test failed."""
        events = self._recorder.events
        return [(self._test, repr(type(event.error))) for event in events if event.kind is kind]

    def _ends_at_a_subtest(self) -> bool:
        """Decides whether the body ends after a subtest that failed or skipped, for `unittest`.

        After a timeout the body must end, or each of a loop's subtests would swallow the timeout.
        """
        has_failed = bool(self._recorder.problems)
        return has_expired() or (has_failed and getattr(self._real, "failfast", False))

    def addError(self, test: Any, err: Any) -> None:
        self._recorder.raised(err[1])

    addFailure = addError

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err is not None:
            # Python 3.10 reports subtests after the cleanups, too late to tell if they were in the
            # body.
            in_body = self._recorder.in_body or sys.version_info < (3, 11)
            self._recorder.raised(
                err[1], in_body=in_body, subtest=subtest_conversion.from_unittest(subtest)
            )
        elif hasattr(self._real, "addSubTest"):
            self._real.addSubTest(test, subtest, None)

    def addSkip(self, test: Any, reason: str) -> None:
        subtest, events = subtest_conversion.from_unittest(test), self._recorder.events
        if subtest or not any(e.kind is Kind.SKIP and e.subtest is None for e in events):
            self._recorder.add(Event(Kind.SKIP, reason=reason, subtest=subtest))

    def startTest(self, test: Any) -> None:
        pass

    def stopTest(self, test: Any) -> None:
        pass
