"""`why`: its reasoning against made-up tests, and the command against real ones."""

import random
import unittest

from test.support import Project, slow_tier
from torchtestkit._cli.why.inquiry import Inquiry, Neighbour

OTHERS = [Neighbour("m", f"m.T.test_{n}") for n in range(1000)]


class MadeUp:
    test = "victim"

    def __init__(self, rule):
        self._rule, self.runs = rule, 0

    def fails(self, company=(), seed=None):
        self.runs += 1
        return self._rule(set(company), seed)

    def company(self):
        return OTHERS if self.fails(OTHERS) else None

    def state_left(self):
        return ["a state"]

    def command(self, company=(), seed=None):
        return [*company, seed]


def ask(rule):
    answer = Inquiry(laboratory := MadeUp(rule), seeds=100).answer()
    return " ".join(answer.lines), answer.command, laboratory.runs


class TestReasoning(unittest.TestCase):
    def test_one_polluter_among_a_thousand_takes_at_most_fifteen_runs(self):
        for polluter in OTHERS[::37] + OTHERS[-1:]:
            text, command, runs = ask(lambda company, seed: polluter in company)  # noqa: B023
            self.assertIn(f"only after {polluter}, which left this behind:   a state", text)
            self.assertEqual(command, [polluter, None])
            self.assertLessEqual(runs, 15)

    def test_two_that_pollute_only_together(self):
        pair = [OTHERS[3], OTHERS[700]]
        self.assertEqual(ask(lambda company, seed: company >= set(pair))[1], [*pair, None])

    def test_by_itself_by_seed_and_never(self):
        self.assertIn("by itself", ask(lambda company, seed: True)[0])
        self.assertIsNone(ask(lambda company, seed: False)[1])
        text, command, _ = ask(lambda company, seed: seed is not None and seed % 20 == 13)
        self.assertEqual(
            (text, command), ("victim fails only for some seeds: 5 of 100, such as 13.", [13])
        )
        self.assertIn("passes with seed 1", ask(lambda company, seed: not seed)[0])

    def test_chance_is_seldom_taken_for_a_cause(self):
        draw = random.Random(0).random
        for chance in (0.1, 0.5, 0.8):
            texts = [ask(lambda *_: draw() < chance)[0] for _ in range(200)]  # noqa: B023
            self.assertGreater(sum("at random" in text for text in texts), 184, chance)


class TestTheCommand(unittest.TestCase):
    def ask(self, source, test, *arguments, files=None):
        with Project(source, files) as project:
            run = project.command(["-m", "torchtestkit", "why", test, *arguments])
            self.assertEqual(run.status, 0, run)
            command = run.output.rpartition("To see it fail: ")[2]
            self.assertIn("FAILED", project.command(command.strip()).output)
        return run.output

    def test_it_names_the_polluter_and_the_state(self):
        files = {
            "tests/settings.py": "class Config:\n    scale = 1",
            "tests/test_a.py": """
                import torch, unittest, settings

                class A(unittest.TestCase):
                    def test_1(self): pass
                    def test_2(self):
                        settings.Config.scale = 2
                        torch.set_default_dtype(torch.float64)
                    def test_3(self): pass
            """,
            "tests/test_b.py": """
                import unittest, settings

                class B(unittest.TestCase):
                    def test_it(self): self.assertEqual(settings.Config.scale, 1)
            """,
        }
        output = self.ask(None, "test_b.B.test_it", "discover", "-s", "tests", files=files)
        self.assertIn("test_b.B.test_it fails only after test_a.A.test_2", output)
        self.assertIn("settings.Config.scale was 1, and was left as 2", output)
        self.assertIn("was left as torch.float64", output)
        self.assertNotIn("test_a.A.", output.partition("behind:")[2].partition("To see")[0])

    @slow_tier
    def test_an_import_may_be_the_polluter(self):
        source = """
            class T(TestCase):
                def test_it(self): self.assertEqual(torch.ones(1).dtype, torch.float32)
        """
        files = {
            "test_z.py": """
                import torch, unittest
                torch.set_default_dtype(torch.float64)
                class Z(unittest.TestCase):
                    def test_it(self): pass
            """
        }
        output = self.ask(source, "test_sample.T.test_it", files=files)
        self.assertIn("only after the import of test_z", output)

    @slow_tier
    def test_a_failure_that_needs_one_seed_in_twenty(self):
        source = """
            class T(TestCase):
                def test_it(self): self.assertLess(torch.rand(()), 0.95)
        """
        self.assertIn("fails only for some seeds", self.ask(source, "test_sample.T.test_it"))

    @slow_tier
    def test_a_test_on_ranks_keeps_its_own_timeout(self):
        source = """
            class T(MultiProcessTestCase):
                @timeout(60)
                def test_it(self): time.sleep(1.5)
        """
        with Project(source) as project:
            command = ["-m", "torchtestkit", "why", "test_sample.TCPU.test_it_cpu", "--seeds", "2"]
            run = project.command(command, {"TORCHTESTKIT_TIMEOUT": "1"})
        self.assertIn("passes", run.output, run)
        self.assertNotIn("To see it fail", run.output)

    @slow_tier
    def test_a_name_that_is_no_test(self):
        with Project("class T(DeviceTestCase):\n    def test_it(self): pass") as project:
            run = project.command(["-m", "torchtestkit", "why", "test_sample.T.test_it"])
        self.assertEqual(run.status, 2, run)
        self.assertIn('Did you mean "test_sample.TCPU.test_it_cpu"', run.output)
