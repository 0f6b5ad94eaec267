"""The race checker and simulated NCCL: planted bugs fail, and right programs pass."""

import random
import unittest

import torch

from test._devices.support import needs_sim
from test._sim.support import AS_SIM, ProgramScenario, disagreements, programs
from test.support import SLOW, slow_tier


class TestAsSim(ProgramScenario):
    env = AS_SIM
    files = programs("bugs", "right", "host_sync", "poison")

    def test_bugs_fail_with_both_lines(self):
        self.check_bugs_fail("bugs")

    def test_right_programs_pass(self):
        self.check_program_passes("right")

    def test_waits_of_the_host_are_found(self):
        self.check_program_passes("host_sync")

    def test_unwritten_memory_is_poisoned(self):
        self.check_program_passes("poison")


@slow_tier
class TestAsCuda(TestAsSim):
    env = ProgramScenario.env


@slow_tier
class TestNccl(ProgramScenario):
    files = programs("bugs_in_ranks", "right_in_ranks")
    _quick = "Waits Refusals Nccl kind_ddp_hook kind_fsdp2_cuda backend_both"
    arguments = {} if SLOW else {"unittest": [f"-k{word}" for word in _quick.split()]}

    def test_bugs_fail(self):
        self.check_bugs_fail("bugs_in_ranks")

    def test_right_programs_pass(self):
        for cls in (None,) if SLOW else ("Waits", "Nccl", "OwnGroup"):
            self.check_program_passes("right_in_ranks", cls)
        for kind in ("ddp_hook", "fsdp2"):
            self.check(f"TrainingCUDA.test_matches_one_process_kind_{kind}_cuda", "pass")


@slow_tier
class TestGloo(ProgramScenario):
    env = AS_SIM
    files = programs("bugs_in_ranks", "right_in_ranks")

    def test_bugs_fail(self):
        self.check_bugs_fail("bugs_in_ranks", "MissingWaits")

    def test_right_programs_pass(self):
        self.check_program_passes("right_in_ranks", "Waits")


class TestDisagreements(unittest.TestCase):
    def test_make_gpu_lists_all_but_skips_and_kinds_of_failure(self):
        simulated = {"a": "failure", "b": "failure", "c": "pass", "d": "pass"}
        self.assertEqual(
            disagreements(simulated, {"a": "error", "b": "pass", "c": "skip"}),
            [
                "The simulator fails and hardware passes b",
                "The simulator passes and hardware lacks d",
            ],
        )


@needs_sim
class TestRegions(unittest.TestCase):
    def test_two_views_race_exactly_if_they_share_a_byte(self):
        from torchtestkit._sim import findings
        from torchtestkit._sim.ordering.history import History, region_of
        from torchtestkit._sim.ordering.timelines import Timeline

        chance, memory, seen = random.Random(0), torch.zeros(6, 8, dtype=torch.int16), set()

        def view():
            rows = memory.view(chance.choice([torch.uint8, torch.int16, torch.int32]))
            cuts = [slice(chance.randrange(n + 1), None, chance.randint(1, 3)) for n in rows.shape]
            return rows[tuple(cuts)][: chance.randint(1, 6)].t()

        for one, other in ((view(), view()) for _ in range(400)):
            memory.zero_()
            one.bitwise_not_()
            history, raced = History(), False
            history.add((True, region_of(one)), Timeline("one").launch("fill_"))
            try:
                history.add((False, region_of(other)), Timeline("another").launch("sum"))
            except findings.Race:
                raced = True
            self.assertEqual(raced, bool(other.any()))
            seen.add(raced)
        self.assertEqual(seen, {False, True})
