"""A switch that reaches no test says so, and a device that is demanded must be there."""

import unittest

from test.support import Project, by_tier, slow_tier

PLAIN = """
    import sys, unittest

    class T(unittest.TestCase):
        def test_it(self): assert not {"pytest", "torch"} <= sys.modules.keys()
"""
# The suite hands its own start method down, and here that would be one more idle switch.
NO_START_METHOD = {"TORCHTESTKIT_START_METHOD": None}


class TestOtherPeoplesTests(unittest.TestCase):
    def run_with(self, runner, env):
        with Project(files={"test_x.py": PLAIN}) as project:
            return project.run(runner, env={"TORCHTESTKIT_DEVICES": None} | NO_START_METHOD | env)

    def test_the_run_ends_by_naming_the_switches_and_adopt(self):
        env = {"TORCHTESTKIT_COMPILE": "only", "TORCHTESTKIT_STRICT_STATE": "1", "RUN_SLOW": "1"}
        for runner in ("run", *by_tier("pytest", "xdist")):
            with self.subTest(runner):
                run = self.run_with(runner, env)
                self.assertEqual((run.status, run.verdicts), (0, {"T.test_it": "pass"}), run)
                self.assertRegex(
                    run.output,
                    "torchtestkit: TORCHTESTKIT_COMPILE=only, TORCHTESTKIT_STRICT_STATE=1 reached "
                    "no test.* set TORCHTESTKIT_ADOPT=1",
                )

    @slow_tier
    def test_switches_that_others_read_too_are_passed_over(self):
        env = {"PYTORCH_TEST_WITH_DYNAMO": "1", "PYTORCH_TEST_SKIP_FAST": "1"}
        for runner in ("run", "pytest"):
            with self.subTest(runner):
                run = self.run_with(runner, env)
                self.assertEqual(run.verdicts, {"T.test_it": "pass"}, run)
                self.assertNotIn("reached no test", run.output)

    @slow_tier
    def test_a_module_that_cannot_be_imported_may_have_obeyed_them(self):
        with Project(files={"test_x.py": "raise KeyError('planted')"}) as project:
            run = project.run("run", env={"TORCHTESTKIT_COMPILE": "both"})
        self.assertIn("planted", run.output)
        self.assertNotIn("reached no test", run.output)

    @slow_tier
    def test_an_absent_device_is_an_error(self):
        for runner in by_tier("pytest", "xdist", "run"):
            with self.subTest(runner):
                run = self.run_with(runner, {"TORCHTESTKIT_DEVICES": "xpu"})
                self.assertNotEqual(run.status, 0, run)
                self.assertNotIn("T.test_it", run.verdicts)
                self.assertIn("asks for xpu, but torch finds no such device", run.output)


@slow_tier
class TestTheKitsTests(unittest.TestCase):
    def test_each_switch_needs_its_kind_of_test(self):
        env = {"TORCHTESTKIT_ADOPT": "1", "TORCHTESTKIT_MAX_WORLD_SIZE": "2"}
        env |= {"TORCHTESTKIT_STRICT_STATE": "1"} | NO_START_METHOD
        for runner in ("unittest", "run", "pytest"):
            with self.subTest(runner), Project("class T(TestCase):\n def test_it(self): ...") as p:
                run = p.run(runner, env=env)
                self.assertIn("TORCHTESTKIT_ADOPT=1 reached no test", run.output)
                self.assertIn("TORCHTESTKIT_MAX_WORLD_SIZE=2 reached no test", run.output)
                self.assertEqual(run.output.count("reached no test"), 2, run)
