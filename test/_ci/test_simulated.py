"""A result from a simulated device is never taken for one from real hardware."""

import json
import unittest

from test._ci.journals import command
from test._devices.support import WITH_SIM, needs_sim
from test._sim.support import AS_CUDA
from test.support import Project


@needs_sim
class TestSimulated(unittest.TestCase):
    def test_the_journal_and_the_report_say_so(self):
        with Project("class T(DeviceTestCase):\n    def test_it(self): pass") as project:
            project.run("unittest", env=WITH_SIM | {"TORCHTESTKIT_REPORT": "out"})
            (journal,) = (project.path / "out").iterdir()
            records = list(map(json.loads, journal.read_text().splitlines()))
            status, text = command("report", project.path / "out")
        (environment,) = [record["environment"] for record in records if "environment" in record]
        self.assertEqual(environment["simulated"], "sim")
        marks = {r["variant"]["device"]: r.get("simulated") for r in records if "finish" in r}
        self.assertEqual(marks, {"cpu": None, "sim": True})
        self.assertEqual(status, 0)
        self.assertIn("1 of them on a simulated device", text)

    def test_a_simulated_cuda_is_no_run_and_no_fix_on_cuda(self):
        source = "@devices('cuda')\nclass T(DeviceTestCase):\n    def test_it(self): pass"
        with Project(source) as project:
            project.run("unittest", env=AS_CUDA | {"TORCHTESTKIT_REPORT": "simulated"})
            simulated, real = project.path / "simulated", project.path / "real.jsonl"
            records = list(map(json.loads, next(simulated.iterdir()).read_text().splitlines()))
            for record in records:  # This makes up the journal of a GPU on which the test failed.
                record.get("environment", record).pop("simulated", None)
                if "environment" in record:
                    record["environment"] |= {"cuda": "12.8", "nccl": "2.27", "devices": "cuda"}
                    del record["switches"]["TORCHTESTKIT_SIMULATE"]
                record |= {"name": "real"} if "name" in record else {}
                record |= {"verdict": "failure", "failures": []} if "finish" in record else {}
            real.write_text("\n".join(json.dumps(r, separators=(",", ":")) for r in records))
            alone, both = command("report", simulated)[1], command("report", simulated, real)[1]
            compared = command("compare", real, simulated)[1]
        self.assertRegex(alone, r"Never ran on CUDA.*\n *test_sample.TCUDA.test_it_cuda")
        self.assertNotIn("Never ran on CUDA", both)
        self.assertRegex(both, r"\n  torch \S+, simulated cuda\n  torch \S+\n")
        self.assertNotIn("Fixed", compared)
        self.assertIn("test_it_cuda (simulated)", compared)
