"""Stands in for the runner's result, so that no verdict is given before the guards have spoken."""

from __future__ import annotations

import sys
import unittest
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from .._base.errors import UsageError
from .._hypothesis import Peers
from .._outcomes.events import DeadDevice, Event, Kind
from .._outcomes.evidence import Evidence
from .._outcomes.tracebacks import add_note
from .._unittest.reporter import runner_for
from .._variants.rules import Xfail
from .guards.timeout import Timeout, has_expired

WITNESS_ATTRIBUTE = "_ttk_witness"
"""Where a result keeps a function that wants each event at once, if its process may be lost."""

_NEVER_FORESEEN = (UsageError, DeadDevice, Timeout)
_SUBTEST: Any = unittest.case._SubTest  # type: ignore[attr-defined]


class Recorder(unittest.TestResult):
    def __init__(self, real: Any = None, on_event: Callable[[Event], None] | None = None) -> None:
        super().__init__()
        self.events: list[Event] = []
        self.expectations: Sequence[Xfail] = ()
        self.in_body = self.body_ended = False
        self.evidence = Evidence()
        self.peers: Peers | None = None
        """In a rank, the way to the others."""
        self._real = real
        self._on_event = on_event or getattr(real, WITNESS_ATTRIBUTE, None)

    def __getattr__(self, name: str) -> Any:
        # Some base classes reach through `self._outcome.result` for their own runner's extras.
        return getattr(vars(self).get("_real"), name)

    @property
    def failfast(self) -> bool:
        """Whether to end the body after a subtest that did not pass, which may be a skip.

        After a timeout it must: each of a loop's subtests would swallow that and go on.
        """
        has_failed = any(event.is_problem and not event.foreseen for event in self.events)
        return has_expired() or (has_failed and getattr(self._real, "failfast", False))

    @failfast.setter
    def failfast(self, ignored: bool) -> None:
        pass

    def terminal(self) -> AbstractContextManager[object]:
        return runner_for(self._real).terminal()

    def add(self, event: Event) -> None:
        self.events.append(event)
        if self._on_event is not None:
            self._on_event(event)

    def raised(
        self, test: Any, error: BaseException, *, in_body: bool = False, subtest: Any = None
    ) -> None:
        """Records an exception as what it means. Only a body's can be an expected failure."""
        if isinstance(error, Timeout):
            subtest = None  # It is the whole test that ran out of time.
        if any(event.error is error and subtest in (None, event.subtest) for event in self.events):
            return  # The body's is recorded as it leaves, and `unittest` then reports it again.
        kind = kind_of(error, getattr(test, "failureException", None) or AssertionError)
        if kind in (Kind.SKIP, Kind.EXPECTED_FAILURE):
            self.add(Event(kind, error, str(error), subtest if kind is Kind.SKIP else None))
            return
        errors = _bugs_in(error)
        in_body = in_body and not any(isinstance(each, _NEVER_FORESEEN) for each in errors)
        candidates = self.expectations if in_body else ()
        rule = next(
            (rule for rule in candidates if rule.accepts(error) or all(map(rule.accepts, errors))),
            None,
        )
        if candidates and rule is None:
            add_note(error, f"This is not the expected failure ({candidates[0].reason}).")
        # A `tearDown` may look here to learn whether its test failed.
        (self.failures if kind is Kind.FAILURE else self.errors).append((test, repr(type(error))))
        if rule is not None:
            self.add(Event(kind, error, rule.reason, subtest, foreseen=True))
        else:
            inexcusable = any(isinstance(each, (*_NEVER_FORESEEN, SystemExit)) for each in errors)
            self.add(
                Event(
                    kind,
                    error,
                    subtest=subtest,
                    in_body=in_body and not inexcusable,
                    inexcusable=inexcusable,
                )
            )

    def addError(self, test: Any, err: Any) -> None:
        self.raised(test, err[1])

    addFailure = addError

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err is not None:
            # Python 3.10 reports subtests after the cleanups, too late to tell where they were.
            in_body = self.in_body or sys.version_info < (3, 11)
            self.raised(test, err[1], in_body=in_body, subtest=subtest)
        elif hasattr(self._real, "addSubTest"):
            self._real.addSubTest(test, subtest, None)

    def addSkip(self, test: Any, reason: str) -> None:
        subtest = test if isinstance(test, _SUBTEST) else None
        if subtest is not None or not any(
            event.kind is Kind.SKIP and event.subtest is None for event in self.events
        ):
            self.add(Event(Kind.SKIP, reason=reason, subtest=subtest))

    def startTest(self, test: Any) -> None:
        pass

    def stopTest(self, test: Any) -> None:
        pass


def _bugs_in(error: BaseException) -> Sequence[BaseException]:
    """Hypothesis raises a group if it finds several."""
    is_group = type(error).__name__ in ("ExceptionGroup", "BaseExceptionGroup")
    members = getattr(error, "exceptions", ()) if is_group else ()
    return [bug for member in members for bug in _bugs_in(member)] or [error]


def kind_of(error: BaseException, failure: type[BaseException] = AssertionError) -> Kind:
    if isinstance(error, unittest.SkipTest):
        return Kind.SKIP
    if isinstance(error, failure | AssertionError | Timeout):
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
