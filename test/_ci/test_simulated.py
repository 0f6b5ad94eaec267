"""A result from a simulated device is never taken for one from real hardware."""

import json
import unittest

from test._ci.journals import command
from test._devices.support import WITH_SIM, needs_sim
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
