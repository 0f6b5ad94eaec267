"""Optimizer suites: each planted bug is caught, and all of `torch.optim` passes."""

from unittest import mock

import torch

import torchtestkit as kit
from test._suites import right_optimizers, wrong_optimizers
from test._suites.support import InProcess, rules_of
from test.support import slow_tier
from torchtestkit._suites.optimizers import saving

RULES = rules_of(kit.OptimizerTestCase)
EAGER = [rule for rule in RULES if rule != "same_when_compiled"]


def suite_of(make, **members):
    members |= {"make_optimizer": lambda self, params: make(params), "__module__": __name__}
    return type("Suite", (kit.OptimizerTestCase,), members)


class TestPlantedBugs(InProcess):
    def test_every_rule_has_one(self):
        self.assertCountEqual({rule for rule, *_ in wrong_optimizers.PLANTED.values()}, RULES)

    def test_each_is_caught_by_its_test(self):
        self.check_planted(wrong_optimizers)

    def test_the_optimizer_that_they_are_planted_in_passes(self):
        for rule in EAGER:
            self.check(wrong_optimizers.TestRight, rule, "pass", dtype=torch.float32)

    def test_a_step_that_does_nothing_fails_in_half_precision_too(self):
        suite = kit.dtypes(torch.bfloat16)(suite_of(wrong_optimizers.DoesNothing))
        self.check(suite, "lowers_a_loss", "failure", dtype=torch.bfloat16)

    @slow_tier
    def test_whatever_the_seed(self):
        for seed in range(1, 6):
            self.check_planted(wrong_optimizers, seed)


class TestRightOptimizers(InProcess):
    def test_none_of_torchs_is_left_out(self):
        for name, value in vars(torch.optim).items():
            if isinstance(value, type) and value is not torch.optim.Optimizer:
                self.assertTrue(hasattr(right_optimizers, f"Test{name}"), name)

    def test_the_unusual_ones(self):
        for suite in (right_optimizers.TestLBFGS, right_optimizers.TestSparseAdam):
            for rule in ("lowers_a_loss", "resuming_is_exact", "closure_is_called"):
                self.check(suite, rule, "pass", dtype=torch.float32)

    def test_a_step_that_requires_its_closure_is_given_the_first_gradients(self):
        class LikeSAM(wrong_optimizers.Right):
            def step(self, closure):
                assert self.parameters(self.param_groups[0])
                self.zero_grad()
                return super().step(closure)

        self.check(suite_of(LikeSAM), "closure_is_called", "pass")

    def test_what_only_looks_like_a_stale_rate_or_lost_state(self):
        class Unusual(wrong_optimizers.Right):
            """Its weight decay uses no lr, and it keeps a count that no step reads."""

            calls = 0

            def update(self, p, group):
                self.calls += 1
                p.mul_(1 - group["weight_decay"] / 2)
                super().update(p, group | {"weight_decay": 0})

        self.check(suite_of(Unusual), "scheduler_is_obeyed", "pass")
        self.check(suite_of(torch.optim.ASGD), "scheduler_is_obeyed", "pass")
        with mock.patch.object(saving, "_MUCH_LATER", 30):
            self.check(suite_of(Unusual), "resuming_is_exact", "pass")

    def test_only_lost_state_costs_a_long_run(self):
        with mock.patch.object(saving, "_MUCH_LATER", None):  # A long run would raise.
            self.check(suite_of(torch.optim.Adafactor), "resuming_is_exact", "pass")

    def test_complex_parameters(self):
        suite = kit.dtypes(torch.complex64)(suite_of(torch.optim.Adam))
        for rule in ("lowers_a_loss", "groups_are_obeyed", "resuming_is_exact"):
            self.check(suite, rule, "pass", dtype=torch.complex64)

    def test_no_reference_is_a_skip(self):
        self.check(suite_of(torch.optim.SGD), "matches_reference", "skip", "no make_reference")

    @slow_tier
    def test_all_of_them_in_every_dtype(self):
        suites = [x for name, x in vars(right_optimizers).items() if name.startswith("Test")]
        for seed, suite in enumerate(suites):
            for dtype in kit.FLOATING:
                for rule in RULES if dtype is torch.float32 else EAGER:
                    with self.subTest(suite.__name__, rule=rule, dtype=dtype):
                        self.check(suite, rule, "pass or skip", dtype=dtype, seed=seed)


class TestMisuse(InProcess):
    def test_each_is_an_error_that_says_what_to_write(self):
        for text, suite in {
            "Suite.make_optimizer() gave NoneType": suite_of(lambda params: None),
            "must list two shapes or more": suite_of(torch.optim.SGD, shapes=(4, 4)),
        }.items():
            self.check(suite, "lowers_a_loss", "error", "UsageError", text)
