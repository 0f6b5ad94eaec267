import re
import unittest

from test.fake_cuda import FAKE_CUDA
from test.support import BOTH_RUNNERS, RUNNERS, Project, Scenario, by_tier, slow_tier


class TestHealthyDevice(Scenario):
    source = f"""{FAKE_CUDA}
    class T(TestCase):
        def test_1(self): log("before any use")

        def test_2(self):
            gpu.initialised = True
            self.addCleanup(log, "cleanup")

        def test_3(self):
            log("fails")
            self.fail()

        def test_4(self): log("goes on")
    """

    def test_synchronize_follows_each_test_if_and_only_if_initialised(self):
        sync = "synchronize"
        for run in self.runs:
            self.assertEqual(
                run.log, ["before any use", "cleanup", sync, "fails", sync, "goes on", sync], run
            )


class Stops:
    runners = by_tier("pytest", "unittest")
    base = "TestCase"
    culprit = "A.test_2"
    mark = ""
    ending = "pass"

    @classmethod
    def setUpClass(cls):
        cls.source = f"""{FAKE_CUDA}
    {"import pytest" * ("pytest" in cls.mark)}

    class A({cls.base}):
        @classmethod
        def tearDownClass(cls): log("class torn down")

        def test_1(self): pass

        {cls.mark}
        def test_2(self):
            gpu.initialised = gpu.dead = True
            {cls.ending}

        @parametrize("n", [1, 2])
        def test_3(self, n): log("never")

    class B(unittest.TestCase):
        def test_4(self): log("never")
        """
        super().setUpClass()

    def test_the_culprit_fails_and_the_rest_do_not_run(self):
        for run in self.runs:
            self.assertEqual(run.status, 1, run)
            self.assertIn(run.verdicts[self.culprit], ("error", "failure"), run)
            self.assertIn("device-side assert", run.texts[self.culprit])
            self.assertIn("3 tests did not run", run.output)
            self.assertEqual(len(run.verdicts), 2, run)
        self.check_log("never", [])
        self.check_log("class torn down", [""])


class TestAfterAPass(Stops, Scenario):
    runners = BOTH_RUNNERS


class TestInADeviceClass(Stops, Scenario):
    runners = RUNNERS
    base, culprit = "DeviceTestCase", "ACPU.test_2_cpu"


class TestUnderEveryExpectedFailure(Stops, Scenario):
    mark = '@pytest.mark.xfail\n        @unittest.expectedFailure\n        @xfail("known")'
    ending = "self.fail()"


class TestAfterAFailureThatPytestExpects(Stops, Scenario):
    mark = "@pytest.mark.xfail(raises=KeyError)"
    ending = "raise KeyError"


class TestAfterASkip(Stops, Scenario):
    ending = "self.skipTest('too late')"


class TestAfterEarlyCleanups(Stops, Scenario):
    runners = RUNNERS
    ending = "gpu.dead = False; self.doCleanups(); gpu.dead = True"


@slow_tier
class TestGoingOn(unittest.TestCase):
    source = f"""{FAKE_CUDA}
    class T(TestCase):
        @parametrize("n", range(4))
        def test_it(self, n):
            log("ran", n)
            gpu.initialised = gpu.dead = n == 1

        def test_not_selected(self): log("ran", "another")

    if __name__ == "__main__":
        del T.test_not_selected
        unittest.main()
    """

    def test_the_printed_command_runs_the_rest(self):
        for first in by_tier(
            ["-m", "unittest", "-k", "_it"],
            ["-m", "pytest", "-k", "_it"],
            ["test_sample.py"],
        ):
            with self.subTest(first), Project(self.source) as project:
                (command,) = re.findall("Go on: (.*)", project.command(first).output)
                run = project.command(command)
                ran = [line[4:] for line in run.log if line.startswith("ran")]
                self.assertEqual((run.status, ran[:2]), (0, ["2", "3"]), run)
                self.assertEqual(len(ran), 2 + ("-k" not in first))


class TestXdistCannotRequeue(Scenario):
    runners = ("xdist",)
    arguments = {"xdist": ["--dist=loadscope"]}
    source = f"""{FAKE_CUDA}
    class T(TestCase):
        @parametrize("n", range(20))
        def test_it(self, n):
            if gpu.dead: log("never")
            gpu.initialised = gpu.dead = True
    """

    def test_nothing_runs_on_a_dead_device(self):
        (run,) = self.runs
        self.assertNotEqual(run.status, 0, run)
        self.assertIn(f"{20 - len(run.verdicts)} tests did not run", run.output)
        self.assertRegex(run.output, "Go on: .* --dist=load\n")
        self.check_log("never", [])


class TestRanksNeverStopTheRun(Scenario):
    source = f"""{FAKE_CUDA}
    class T(MultiProcessTestCase):
        @xfail("no excuse")
        def test_1(self): gpu.initialised = gpu.dead = self.rank == 1

        def test_2(self): pass

    class U(TestCase):
        def test_3(self): pass
    """

    def test_the_test_fails_and_the_rest_run(self):
        self.check("TCPU.test_1_cpu", "error", "rank 1", "device-side assert", absent=["Stopped"])
        self.check("TCPU.test_2_cpu", "pass")
        self.check("U.test_3", "pass")
