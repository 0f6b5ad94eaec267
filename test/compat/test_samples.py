"""Each file in `samples/` has the same ids and verdicts before and after `migrate`."""

import unittest
from pathlib import Path

from test._devices.support import needs_sim
from test.compat.sides import runs_on_both_sides
from test.support import Project, needs, slow_tier

SAMPLES = Path(__file__).with_name("samples")


def outcomes(run):
    """A failure and an error are one outcome here."""
    return {name: verdict.replace("error", "failure") for name, verdict in run.verdicts.items()}


class TestSamples(unittest.TestCase):
    maxDiff = None

    def compare(self, name, files=None):
        old, new = runs_on_both_sides(
            {"test_sample.py": (SAMPLES / name).read_text(), **(files or {})}
        )
        self.assertEqual(outcomes(new), outcomes(old), f"{old}\n{new}")
        return new

    @slow_tier
    def test_the_databases(self):
        run = self.compare("databases.py")
        self.assertGreater(len(run.verdicts), 150, run)
        own = "TestEntriesCPU.test_own_rules_off_cpu_"
        self.assertEqual(
            {k.removeprefix(own): v for k, v in run.verdicts.items() if k.startswith(own)},
            {"float16": "skip", "bfloat16": "failure", "float32": "pass", "float64": "xfail"},
        )
        self.assertIn("With sample input 0: SampleInput(", run.texts[f"{own}bfloat16"])

    @slow_tier
    def test_the_base_classes(self):
        stored = ("expect/Plain.test_expected-part.expect", "expect/Plain.test_wrong_text.expect")
        run = self.compare("bases.py", dict.fromkeys(stored, "stored\n"))
        self.assertEqual(len(run.verdicts), 19, run)
        for name, outcome in outcomes(run).items():
            self.assertEqual(outcome, "failure" if "wrong" in name else "pass", name)
        self.assertIn("Rerun:", run.texts["Jit.test_wrong"])  # The kit ran it.

    @slow_tier
    @needs_sim
    @needs("numpy")
    def test_the_databases_on_another_device(self):
        with Project(files={"test_sample.py": (SAMPLES / "databases.py").read_text()}) as project:
            project.command(["-m", "torchtestkit", "migrate", "."])
            run = project.run(
                "unittest", "-k", "test_supported", env={"TORCHTESTKIT_DEVICES": "sim"}
            )
        self.assertEqual(
            run.verdicts.get("TestEntriesSIM.test_supported_sqrt_sim_float32"), "pass", run
        )
