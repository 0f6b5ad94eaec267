"""Where `@given` meets subtests, marks and ranks in ways that the table has no column for."""

import sys

from test.support import Scenario


class TestGiven(Scenario):
    runners = ("unittest",)
    env = {"CI": None, "GITHUB_ACTIONS": None}  # There hypothesis seeds itself.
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

    def test_a_subtest_may_reject_an_example(self):
        self.check("T.test_assumes", "pass")

    def test_a_mark_must_describe_every_bug_that_is_found(self):
        self.check_all(
            "T.test_two_bugs_second_", {"planted": "xfail", "other": "error", "misuse": "error"}
        )

    def test_a_helper_draws_the_same_on_every_rank(self):
        self.check("RanksCPU.test_calls_a_helper_cpu", "pass")
