"""Runs the simulator's planted bugs and right programs on hardware, and lists the disagreements."""

import unittest

from test._sim.support import AS_CUDA, disagreements, programs
from test.gpu.test_cuda import CUDA, needs_gpus
from test.support import Project

HIDDEN = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


class Likeness:
    """Any disagreement fails, so that the summary shows it, even a race that hardware hides."""

    bugs = right = ()

    def verdicts(self, names, env):
        with Project(files=programs(*names)) as project:
            run = project.run("run", env=env | {"TORCHTESTKIT_TIMEOUT": "45"})
        self.assertTrue(run.verdicts, run)
        return run.verdicts

    def compare(self, names):
        real = self.verdicts(names, CUDA)
        found = disagreements(self.verdicts(names, AS_CUDA | CUDA | HIDDEN), real)
        skipped = sum(verdict == "skip" for verdict in real.values())
        counts = f"{len(found)} of {len(real)} disagree, and hardware skipped {skipped}."
        self.assertFalse(len(found), "\n".join([counts, *found]))

    def test_bugs(self):
        self.compare(self.bugs)

    def test_right_programs(self):
        self.compare(self.right)


@needs_gpus(1)
class TestInOneProcess(Likeness, unittest.TestCase):
    bugs, right = ("bugs",), ("right", "as_cuda", "host_sync")


@needs_gpus(2)
class TestInRanks(Likeness, unittest.TestCase):
    bugs, right = ("bugs_in_ranks",), ("right_in_ranks",)
