"""Decides the verdict of a test from its events. The judge is a pure function."""

from __future__ import annotations

from collections.abc import Sequence

from .._outcomes.events import PASSED, STALE, Event, Kind
from .._outcomes.evidence import NOTHING_COMPILED, Evidence
from .._variants.case import Case
from .._variants.rules import Where, Xfail

EXPECTED_FAILURE = Xfail(Where(), "expectedFailure")
"""This rule stands for `unittest.expectedFailure`, under which a pass is an unexpected success."""


def judge(
    case: Case,
    events: Sequence[Event],
    expected_failures: Sequence[Xfail],
    body_ended: bool,
    evidence: Evidence,
) -> Sequence[Event]:
    """A problem beats an expected failure, which beats a skip, which beats a pass."""
    if events:
        if problems := [event for event in events if event.is_problem and not event.foreseen]:
            return [*problems, *_skips(events, of_subtests=True)]
        for event in events:
            if event.is_problem or event.kind is Kind.EXPECTED_FAILURE:
                return [Event(Kind.EXPECTED_FAILURE, event.error, event.reason)]
        if skips := _skips(events, of_subtests=False):
            return skips[:1]
    if not body_ended:
        return [Event(Kind.ERROR, RuntimeError("The test's body never ran to its end."))]
    skipped_subtests = _skips(events, of_subtests=True)
    if case.variant.compiled and not evidence.graphs:
        why = f"{NOTHING_COMPILED}: {evidence.why_none}."
        if case.source.must_compile and not skipped_subtests:
            return [Event(Kind.FAILURE, AssertionError(f"@always_compile: {why}"))]
        return [Event(Kind.SKIP, reason=why)]
    if skipped_subtests:
        return skipped_subtests  # As in `unittest`, such a test is not counted as a pass.
    rule = next((rule for rule in expected_failures if rule.fails_a_pass), None)
    if rule is None:
        return [PASSED]
    if rule is EXPECTED_FAILURE:
        return [Event(Kind.UNEXPECTED_SUCCESS)]
    text = f"{STALE} {rule.spelling} says that it fails ({rule.reason}). Remove the mark."
    return [Event(Kind.FAILURE, AssertionError(text))]


def _skips(events: Sequence[Event], *, of_subtests: bool) -> list[Event]:
    return [
        Event(Kind.SKIP, reason=event.reason, subtest=event.subtest)
        for event in events
        if event.kind is Kind.SKIP and (event.subtest is not None) == of_subtests
    ]
