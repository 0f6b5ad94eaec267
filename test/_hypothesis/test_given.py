"""hypothesis's `@given` on every base class: in variants, compiled, and on ranks."""

from test.support import Project, Scenario, slow_tier

IMPORTS = """
    from hypothesis import assume, example, given, settings, strategies as st
"""


class TestInVariants(Scenario):
    source = f"""{IMPORTS}
    class Base(DeviceTestCase):
        @dtypes(torch.float32, torch.int64)
        @given(st.integers())
        def test_marks_above(self, dtype, n): self.assertEqual(dtype, self.dtype)

        @given(n=st.integers())
        @dtypes(torch.float32, torch.int64)
        def test_marks_below(self, dtype, n): self.assertEqual(dtype, self.dtype)

        @given(st.integers())
        def test_plain(self, n): pass

    class Derived(Base): pass

    class Settings(TestCase):
        @settings(max_examples=3)
        @example(n=-7)
        @parametrize("p", [1])
        @given(n=st.integers(0))
        def test_above_a_mark(self, p, n): log("above", n < 0)

        @settings(max_examples=2)
        @given(st.integers())
        def test_slow_example(self, n): time.sleep(0.3)

        @settings(deadline=200, phases=["generate"], max_examples=1)
        @given(st.integers())
        def test_own_deadline(self, n): time.sleep(0.3)

        @settings(max_examples=5)
        @given(st.integers())
        def test_reseeded(self, n): log("random", torch.rand(()).item())

        @parametrize("p", [0, 1])
        @settings(max_examples=5)
        @given(n=st.integers())
        def test_same_examples(self, p, n): log(f"drew{{p}}", n)

        @given(st.integers())
        def test_shrinks(self, n): self.assertLess(n, 100)

        @given(st.integers())
        def test_skips(self, n): self.skipTest("not today")

        @given(st.integers(0))
        def test_skips_while_shrinking(self, n):
            if n == 50 and hasattr(self, "failed"):
                self.skipTest("an odd size")
            if n >= 50:
                self.failed = self.fail
                self.fail()

        @given(st.integers())
        def helper(self, n): pass

        @parametrize("p", [0, 1])
        def test_calls_a_helper(self, p): self.helper()

        def test_z_nothing_global(self):
            self.assertEqual(settings().deadline.total_seconds(), 0.2)
            self.assertEqual(list(settings().suppress_health_check), [])
    """

    def test_every_variant_runs_inherited_too(self):
        names = [f"marks_{s}_cpu_{d}" for s in ("above", "below") for d in ("float32", "int64")]
        for cls in ("Base", "Derived"):
            self.check_all(f"{cls}CPU.test_", [*names, "plain_cpu"])

    def test_the_users_settings_win(self):
        self.check_log("above", ["True", "False", "False", "False"])
        self.check("Settings.test_own_deadline", "error", "DeadlineExceeded")

    def test_there_is_no_deadline_by_default_and_nothing_global_changes(self):
        self.check("Settings.test_slow_example", "pass")
        self.check("Settings.test_z_nothing_global", "pass")

    def test_each_example_gets_the_same_random_numbers(self):
        drawn = [line for line in self.runs[0].log if line.startswith("random")]
        self.assertEqual(drawn, drawn[:1] * 5)

    def test_variants_and_runs_draw_the_same_examples(self):
        drawn = [line[6:] for line in self.runs[0].log if line.startswith("drew0")]
        self.assertEqual(len(set(drawn)), 5)
        self.check_log("drew1", drawn)

    def test_verdicts(self):
        self.check("Settings.test_shrinks", "failure", "n=100")
        self.check("Settings.test_skips_while_shrinking", "failure")
        self.check_all("Settings.test_calls_a_helper_p_", ["0", "1"])
        self.check("Settings.test_skips", "skip", "not today")


@slow_tier
class TestProfilesAndTheDatabase(Scenario):
    runners = ("unittest",)
    source = f"""{IMPORTS}
    settings.register_profile("strict", deadline=1, max_examples=1, phases=["generate"])
    settings.load_profile("strict")

    class Profile(TestCase):
        @given(st.none())
        def test_it(self, _): time.sleep(0.05)

    settings.load_profile("default")

    class Keys(TestCase):
        @parametrize("limit", [100, 5000])
        @given(n=st.integers(0))
        def test_it(self, limit, n):
            log(limit, n)
            self.assertLess(n, limit)

    class Ranks(MultiProcessTestCase):
        @given(st.integers(0))
        def test_it(self, n):
            log(f"rank{{self.rank}}", n)
            self.assertLess(n * self.rank, 77)
    """

    def test_a_profile_wins(self):
        self.check("Profile.test_it", "error", "DeadlineExceeded")

    def test_each_variant_replays_its_own_failure_first(self):
        with Project(self.source) as project:
            project.run("unittest", env=self.env)
            again = project.run("unittest", env=self.env)
        first = dict(line.split() for line in reversed(again.log))
        self.assertEqual(first, {"100": "100", "5000": "5000", "rank0": "77", "rank1": "77"})


@slow_tier
class TestOnRanks(Scenario):
    source = f"""{IMPORTS}
    def summed(value):
        x = torch.tensor(value)
        dist.all_reduce(x)
        return x

    class T(MultiProcessTestCase):
        @world_sizes(3)
        @given(st.integers(0, 50))
        def test_in_step(self, n):
            self.assertEqual(summed(n), 3 * n)
            assume(self.rank or n % 4)

        @given(st.lists(st.integers(0, 9)), st.data())
        def test_same_examples(self, values, data):
            self.assertEqualAcrossRanks([values, data.draw(st.floats(allow_nan=False))])

        @given(st.lists(st.integers(0, 1000)))
        def test_on_rank_1_alone(self, values):
            total = summed(sum(values))
            if self.rank == 1 and total >= 100:
                import pytest
                pytest.fail("is no Exception")

        @given(st.integers(0, 1000))
        def test_before_a_collective(self, n):
            if self.rank == 1:
                self.assertLess(n, 10)
            summed(n)

        @given(st.data())
        def test_before_a_collective_that_does_not_wait(self, data):
            n = data.draw(st.integers(0, 1000))
            if self.rank == 1:
                self.assertLess(n, 10)
            work = dist.all_reduce(torch.ones(1), async_op=True)

        @given(st.data())
        def test_draws_by_rank(self, data):
            data.draw(st.lists(st.integers(), min_size=self.rank, max_size=self.rank))

        @xfail("is known")
        @given(st.integers())
        def test_expected(self, n): self.assertLess(n * self.rank, 5)

        @given(st.integers())
        def test_skips(self, n):
            if self.rank:
                self.skipTest("not here")
            summed(1)
    """

    def test_ranks_draw_and_reject_the_same_examples(self):
        self.check("TCPU.test_same_examples_cpu", "pass")
        self.check("TCPU.test_in_step_cpu_ws3", "pass")

    def test_a_failure_on_one_rank_is_shrunk(self):
        self.check(
            "TCPU.test_on_rank_1_alone_cpu",
            "failure",
            "rank 1: ",
            "values=[50]",
            absent=["rank 0:"],
        )

    def test_ranks_out_of_step_report_the_example_unshrunk(self):
        texts = "rank 1: ", "not shrunk further", "out of step"
        self.check(
            "TCPU.test_before_a_collective_cpu", "failure", *texts, " n=", absent=["rank 0:"]
        )
        self.check(
            "TCPU.test_before_a_collective_that_does_not_wait_cpu", "failure", *texts, "drawn:"
        )

    def test_drawing_by_rank_is_misuse(self):
        self.check("TCPU.test_draws_by_rank_cpu", "error", "must not depend on the rank")

    def test_marks_and_skips(self):
        self.check("TCPU.test_expected_cpu", "xfail")
        self.check("TCPU.test_skips_cpu", "skip", "not here")
