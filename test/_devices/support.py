import unittest

from test.support import Scenario
from torchtestkit._devices import ACCELERATORS
from torchtestkit._variants.rules import torch_matches

WITH_SIM = {"TORCHTESTKIT_DEVICES": "cpu,sim"}

needs_sim = unittest.skipUnless(
    torch_matches(">=2.10") and not any(device.count() for device in ACCELERATORS),
    "sim needs torch 2.10 and a machine with no accelerator",
)


@needs_sim
class SimScenario(Scenario):
    env = WITH_SIM

    def check_all_pass(self, cls):
        """Every test that the source defines for the class, so that none can vanish."""
        body = self.source.split(f"class {cls}(")[1].split("\n        class ")[0]
        for run in self.runs:
            found = {k: v for k, v in run.verdicts.items() if k.startswith(f"{cls}SIM.")}
            self.assertGreaterEqual(len(found), body.count("def test_"), run)
            for name, verdict in found.items():
                self.assertEqual(verdict, "pass", f"{name} {run.texts[name]}")
