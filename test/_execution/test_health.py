"""A dead device fails the test that killed it, whatever its marks, and stops the run."""

import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torchtestkit as kit
from test._execution.support import Accelerator, Result, machine, run
from torchtestkit._devices import health
from torchtestkit._outcomes.events import DeadDevice, Event, Kind
from torchtestkit._unittest.reporter import Reporter, stop_notice


class TestHealth(unittest.TestCase):
    def test_a_device_is_waited_for_if_and_only_if_it_is_initialized(self):
        idle, used = Accelerator(is_dead=True), Accelerator("xpu", is_used=True)
        with machine(idle, used):
            self.assertIs(health.is_usable(), True)
            self.assertEqual((idle.waits, used.waits), (0, 1))
            used.is_dead = True
            self.assertIs(health.is_usable(), False)
            self.assertRaisesRegex(DeadDevice, "xpu device .* assert triggered", health.check)

    def test_a_device_that_recovers_raises_its_own_error(self):
        mps = Accelerator("mps", is_used=True)
        mps.synchronize = mock.Mock(side_effect=[IndexError("out of range"), None])
        with machine(mps), self.assertRaises(IndexError) as raised:
            health.check()
        self.assertEqual(raised.exception.__notes__, ["The mps device reported this error late."])

    def test_a_death_that_the_test_expected(self):
        with (
            machine(Accelerator(is_used=True, is_dead=True)),
            mock.patch.object(health, "_is_excused", health._is_excused),
        ):
            health.excuse()
            self.assertTrue(health.is_usable())


def in_a_thread(function, *args, **kwargs):
    """Whose callers do not include the suite that runs this test."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **kwargs).result()


class TestStop(unittest.TestCase):
    def run_with_a_killer(self, mark=lambda test: test, then=lambda test: None, alone=False):
        gpu = Accelerator(is_used=True)
        with machine(gpu):

            class First(kit.TestCase):
                def test_a(self):
                    self.fail("An ordinary failure stops nothing.")

                @mark
                def test_b(self):
                    gpu.is_dead = True
                    then(self)

                def test_c(self): ...

            class Second(unittest.TestCase):
                __module__ = "test_later"

                def test_d(self): ...

            return First("test_b").run(Result()) if alone else in_a_thread(run, First, Second)

    def test_the_run_stops_and_says_what_is_left(self):
        result = self.run_with_a_killer()
        self.assertEqual(result.told, {"a": ["failure"], "b": ["error"]})
        self.assertRegex(
            result.texts["b"],
            r"Stopped early: \S+test_b left the device unusable. 2 tests did not run.\n"
            r"Go on: .*--after \S+test_b",
        )

    def test_a_script_goes_on_with_the_modules_that_are_left(self):
        with mock.patch("sys.argv", ["script.py"]):
            self.assertRegex(self.run_with_a_killer().texts["b"], "Go on: .* test_later\n")

    def test_nothing_excuses_it(self):
        for name, mark, then in [
            ("xfail", kit.xfail("a bug"), lambda test: test.fail()),
            ("its own type", kit.xfail("a bug", raises=DeadDevice), lambda test: None),
            ("expectedFailure", unittest.expectedFailure, lambda test: test.fail()),
            ("a skip", lambda test: test, lambda test: test.skipTest("too late")),
        ]:
            with self.subTest(name):
                self.assertEqual(
                    self.run_with_a_killer(mark, then).told, {"a": ["failure"], "b": ["error"]}
                )

    def test_the_tests_own_failure_is_told_too(self):
        result = self.run_with_a_killer(then=lambda test: test.fail())
        self.assertEqual(result.told, {"a": ["failure"], "b": ["failure", "error"]})

    def test_outside_a_suite_the_rest_cannot_be_counted(self):
        in_anothers = self.run_with_a_killer(alone=True)
        for result in (in_anothers, in_a_thread(self.run_with_a_killer, alone=True)):
            self.assertTrue(result.shouldStop)
            self.assertIn("The remaining tests did not run.", result.texts["b"])

    def test_a_result_that_cannot_stop_is_still_told(self):
        result = mock.Mock(spec=["addError"])
        Reporter(result).report(self, [Event(Kind.ERROR, DeadDevice())])
        result.addError.assert_called_once()

    def test_the_notice(self):
        self.assertRegex(stop_notice("t", 1, "rest"), r"\. 1 test did not run.\nGo on: rest$")
        self.assertRegex(stop_notice("t", 0, "rest"), r"\. 0 tests did not run.$")
