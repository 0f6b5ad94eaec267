"""Where `@given` meets subtests, marks and ranks in ways that the table has no column for."""

import sys
import unittest

import torchtestkit
from test.support import Scenario


class TestGiven(Scenario):
    runners = ("unittest",)
    source = """
        from hypothesis import assume, example, given, settings, strategies as st

        class T(TestCase):
            @given(st.integers(0))
            def test_skips_and_fails(self, n):
                with self.subTest("first"): self.skipTest("not this part")
                with self.subTest("second", m=2): self.assertLess(n, 5)

            @given(st.integers(0))
            def test_skips(self, n):
                with self.subTest("first"): self.skipTest("not this part")

            @example(0)
            @given(st.integers(0))
            def test_assumes(self, n):
                with self.subTest(): assume(n)

            @parametrize("second", ["planted", "other", "misuse"])
            @xfail("is known", match="planted", when=lambda v: v.params["second"] != "misuse")
            @xfail("is anything", when=lambda v: v.params["second"] == "misuse")
            @example(n=0)
            @example(n=1)
            @given(n=st.just(2))
            def test_two_bugs(self, second, n):
                assert n, "planted"
                raise (UsageError if second == "misuse" else ValueError)(second)

        class Called(TestCase):
            @example(0)
            @given(st.integers(0))
            def skips_a_part(self, n):
                with self.subTest(): n or self.skipTest("not for 0")
                self.assertLess(n, self.limit)

            @given(st.integers(0, 10**6))
            def skips_the_simplest(self, n):
                if n == 1000 and self.has_failed: self.skipTest("not for 1000")
                self.has_failed |= n >= 1000
                self.assertLess(n, 1000)

            @parametrize("limit", [5, float("inf")])
            def test_subtest(self, limit):
                self.limit = limit
                self.skips_a_part()

            def test_shrinking(self):
                self.has_failed = False
                self.skips_the_simplest()

            @xfail("is anything")
            def test_nested_group(self):
                if sys.version_info < (3, 11): from exceptiongroup import ExceptionGroup
                else: from builtins import ExceptionGroup
                raise ExceptionGroup("a", [ExceptionGroup("b", [UsageError("misuse")])])

        class Ranks(MultiProcessTestCase):
            @settings(max_examples=10)
            @given(st.integers())
            def helper(self, n): self.assertEqualAcrossRanks(n)

            def test_calls_a_helper(self): self.helper()
    """

    def test_a_skipped_subtest_hides_no_failure_and_is_no_pass(self):
        self.check("T.test_skips_and_fails", "failure", "n=5,", "In the subtest (second, m=2).")
        if sys.version_info >= (3, 11):  # Before, unittest does not name a skipped subtest.
            shown = r"test_skips\b.*\[first] ... skipped 'not this part'"
            self.assertRegex(self.runs[0].output, shown)
        self.assertNotEqual(self.runs[0].verdicts.get("T.test_skips"), "pass")

    def test_a_helpers_skip_hides_no_failure_and_is_no_pass(self):
        self.check("Called.test_subtest_limit_5", "failure", "n=5,")
        self.check("Called.test_shrinking", "failure", "not less than 1000")
        self.assertEqual(self.runs[0].output.count("skipped 'not for 0'"), 2)

    def test_no_mark_excuses_misuse_deep_in_a_group(self):
        self.check("Called.test_nested_group", "error", "misuse")

    def test_a_subtest_may_reject_an_example(self):
        self.check("T.test_assumes", "pass")

    def test_a_mark_must_describe_every_bug_that_is_found(self):
        self.check_all(
            "T.test_two_bugs_second_", {"planted": "xfail", "other": "error", "misuse": "error"}
        )

    def test_a_helper_draws_the_same_on_every_rank(self):
        self.check("RanksCPU.test_calls_a_helper_cpu", "pass")


class TestFailfast(Scenario):
    runners = ("unittest",)
    arguments = {"unittest": ["-f"]}
    source = """
        from hypothesis import given, strategies as st

        class T(TestCase):
            def test_1(self):
                with self.subTest(): self.skipTest("not this part")
                log("went on")

            @given(st.integers(0))
            def test_2(self, n):
                with self.subTest(): self.skipTest("not this part")
                self.assertLess(n, 5)
    """

    def test_a_skipped_subtest_stops_nothing(self):
        self.assertEqual(self.runs[0].log, ["went on"])
        self.check("T.test_2", "failure", "n=5,")

    @unittest.skipIf(sys.version_info < (3, 11), "unittest tells of subtests after the body")
    def test_a_failed_subtest_stops_the_body(self):
        class T(torchtestkit.TestCase):
            def test_it(self):
                for n in range(3):
                    with self.subTest(n):
                        self.assertEqual(n, 0)

        (result := unittest.TestResult()).failfast = True
        T("test_it").run(result)
        self.assertEqual((len(result.failures), result.errors), (1, []))
