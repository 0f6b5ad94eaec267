"""A problem beats an expected failure, which beats a skip, which beats a pass."""

import itertools
import unittest
from dataclasses import replace

from torchtestkit._execution.judge import EXPECTED_FAILURE, judge
from torchtestkit._outcomes.events import Event, Kind, Subtest
from torchtestkit._outcomes.evidence import Evidence
from torchtestkit._variants.axes import Compilation
from torchtestkit._variants.case import Case, Source
from torchtestkit._variants.rules import Where, Xfail
from torchtestkit._variants.variant import Variant

SUBTEST = Subtest(None, {})
FAILURE, ERROR = Event(Kind.FAILURE, AssertionError()), Event(Kind.ERROR, KeyError())
FORESEEN = replace(FAILURE, reason="marked", foreseen=True)
CALLED_XFAIL = Event(Kind.EXPECTED_FAILURE, RuntimeError(), "called")
SKIP, SUBTEST_SKIP = Event(Kind.SKIP, reason="all"), Event(Kind.SKIP, None, "part", SUBTEST)
MARK = Xfail(Where(), "a bug")


def verdict(*events, expected=(), body_ended=True, graphs=None, must_compile=False):
    """`graphs` makes it a compiled variant."""
    source = Source("T", "test", print, [[Compilation(always=True)] * must_compile])
    case = Case("test", Variant(compiled=graphs is not None), source)
    return list(judge(case, events, expected, body_ended, Evidence(graphs=graphs or 0)))


class TestJudge(unittest.TestCase):
    def check(self, found, kind, text=""):
        self.assertEqual([event.kind for event in found], [kind])
        self.assertIn(text, str(found[0].error or found[0].reason))

    def test_precedence_whatever_the_order(self):
        ladder = [
            (FAILURE, FAILURE),
            (FORESEEN, Event(Kind.EXPECTED_FAILURE, FORESEEN.error, "marked")),
            (SKIP, SKIP),
        ]
        for step, (_, told) in enumerate(ladder):
            for events in itertools.permutations(event for event, _ in ladder[step:]):
                for context in ({}, {"body_ended": False}, {"expected": [MARK]}, {"graphs": 0}):
                    self.assertEqual(verdict(*events, **context), [told], (events, context))

    def test_every_problem_is_told_and_with_them_the_skipped_subtests(self):
        found = verdict(SUBTEST_SKIP, ERROR, FORESEEN, SKIP, FAILURE)
        self.assertEqual(found, [ERROR, FAILURE, SUBTEST_SKIP])

    def test_a_subtest_that_failed_is_not_also_skipped(self):
        failed = replace(FAILURE, subtest=SUBTEST)
        self.assertEqual(verdict(failed), [failed])

    def test_calling_xfail_is_an_expected_failure(self):
        self.assertEqual(verdict(SKIP, CALLED_XFAIL, FORESEEN), [CALLED_XFAIL])

    def test_a_test_is_skipped_once(self):
        self.assertEqual(verdict(SUBTEST_SKIP, SKIP, replace(SKIP, reason="again")), [SKIP])

    def test_a_pass_needs_the_body_to_have_ended(self):
        self.check(verdict(), Kind.PASS)
        self.check(verdict(body_ended=False), Kind.ERROR, "never ran to its end")
        self.check(verdict(SUBTEST_SKIP, body_ended=False), Kind.ERROR)
        self.check(verdict(body_ended=False, expected=[MARK], graphs=0), Kind.ERROR)

    def test_a_skipped_subtest_is_neither_a_pass_nor_a_stale_mark(self):
        self.assertEqual(verdict(SUBTEST_SKIP, SUBTEST_SKIP), [SUBTEST_SKIP] * 2)
        self.assertEqual(verdict(SUBTEST_SKIP, expected=[MARK]), [SUBTEST_SKIP])

    def test_a_pass_where_a_failure_is_expected(self):
        self.check(verdict(expected=[MARK]), Kind.FAILURE, "(a bug). Remove the mark.")
        self.check(verdict(expected=[MARK, EXPECTED_FAILURE]), Kind.FAILURE)
        self.check(verdict(expected=[EXPECTED_FAILURE]), Kind.UNEXPECTED_SUCCESS)

    def test_a_lenient_mark_lets_a_pass_through_and_hides_no_other(self):
        lenient = type("Lenient", (Xfail,), {"fails_a_pass": False})(Where(), "sometimes")
        self.check(verdict(expected=[lenient]), Kind.PASS)
        self.check(verdict(expected=[lenient, MARK]), Kind.FAILURE, "(a bug)")

    def test_a_compiled_variant_must_have_compiled_something(self):
        self.check(verdict(graphs=1), Kind.PASS)
        self.check(verdict(graphs=0), Kind.SKIP, "captured no computation")
        self.check(verdict(graphs=0, expected=[MARK]), Kind.SKIP)
        self.check(verdict(graphs=0, must_compile=True), Kind.FAILURE, "@always_compile")
        self.check(verdict(SUBTEST_SKIP, graphs=0, must_compile=True), Kind.SKIP)
        self.check(verdict(must_compile=True), Kind.PASS)
