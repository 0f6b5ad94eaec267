"""One test from its start to its stop: what the runner is told, and what `debug()` raises."""

import io
import sys
import unittest
import weakref
from types import SimpleNamespace
from unittest import mock

import torch

import torchtestkit as kit
from test._execution.support import Result, machine, run, suite_of
from torchtestkit._outcomes.events import Event, Kind, Subtest
from torchtestkit._outcomes.evidence import Evidence
from torchtestkit._unittest import reporter, retries, torchrun_output
from torchtestkit._unittest.front_end import run_and_report
from torchtestkit._unittest.method_test import MethodTest
from torchtestkit._variants.case import Case, Source
from torchtestkit._variants.variant import Variant


def sample():
    class Sample(kit.TestCase):
        def test_passes(self): ...

        def test_fails(self):
            self.fail("no")

        def test_raises(self):
            raise KeyError("x")

        def test_exits(self):
            sys.exit(0)

        def test_skips(self):
            self.skipTest("inside")

        @kit.skip("outside")
        def test_is_skipped(self):
            self.fail("It ran.")

        @kit.xfail("a bug", raises=KeyError)
        def test_known(self):
            raise KeyError("x")

        @kit.xfail("a bug", raises=KeyError)
        def test_known_to_fail_otherwise(self):
            self.fail("no")

        @kit.xfail("a bug")
        def test_stale(self): ...

        @kit.xfail("a bug", compiled=True)
        def test_known_elsewhere(self): ...

        @kit.xfail("a bug", when=lambda variant: 1 / 0)
        def test_broken_condition(self): ...

        @unittest.expectedFailure
        def test_expected(self):
            self.fail("no")

        @unittest.expectedFailure
        def test_unexpected(self): ...

        def test_subtests(self):
            with self.subTest(1):
                self.fail("no")
            with self.subTest(2):
                raise KeyError("x")

        def test_skips_a_subtest(self):
            with self.subTest(1):
                self.skipTest("part")

    return Sample


class OnAPlainMachine(unittest.TestCase):
    def setUp(self):
        plain = machine()
        plain.__enter__()
        self.addCleanup(plain.__exit__, None, None, None)


class TestWhatTheRunnerIsTold(OnAPlainMachine):
    def test_each_ending(self):
        result = run(sample())
        self.assertEqual(
            result.told,
            {
                "passes": ["pass"],
                "fails": ["failure"],
                "raises": ["error"],
                "exits": ["error"],
                "skips": ["skip: inside"],
                "is_skipped": ["skip: outside"],
                "known": ["xfail"],
                "known_to_fail_otherwise": ["failure"],
                "stale": ["failure"],
                "known_elsewhere": ["pass"],
                "broken_condition": ["error"],
                "expected": ["xfail"],
                "unexpected": ["unexpected success"],
                "subtests": ["subtest failure", "subtest error"],
                "skips_a_subtest": ["subtest skip: part"],
            },
        )
        self.assertIn("division by zero", result.texts["broken_condition"])
        self.assertRegex(result.texts["fails"], r"^no\nRerun: .*test_fails'?$")
        self.assertNotIn("Rerun", result.texts["known"])

    def test_a_verdict_lies_between_start_and_stop(self):
        result = Result()
        result.addDuration = lambda test, seconds: result.calls.append(0 <= seconds < 60)
        sample()("test_passes").run(result)
        self.assertEqual(result.calls, ["start", True, "pass", "stop"])

    def test_a_traceback_has_the_users_lines_alone(self):
        result = run(sample())
        texts = {test._testMethodName: text for test, text in result.failures + result.errors}
        self.assertIn("def test_stale", texts["test_stale"])
        self.assertIn('raise KeyError("x")', texts["test_raises"])
        self.assertNotIn("torchtestkit", texts["test_raises"])

    def test_a_class_may_be_expected_to_fail(self):
        @unittest.expectedFailure
        class Sample(kit.TestCase):
            def test_it(self):
                self.fail("no")

        self.assertEqual(run(Sample).told, {"it": ["xfail"]})

    def test_a_result_that_knows_no_subtests(self):
        result = mock.Mock(spec=["addFailure"])
        event = Event(Kind.FAILURE, AssertionError(), subtest=Subtest(None, {}))
        reporter.Reporter(result).report(self, [event])
        result.addFailure.assert_called_once()

    def test_pytest_without_the_plugin_is_an_error(self):
        result = Result()
        result.ihook = None
        self.assertEqual(sample()("test_passes").run(result).told, {"passes": ["error"]})

    def test_a_runner_may_bring_its_own_reporter_and_listener(self):
        result, own, listener = Result(), mock.Mock(**{"refusal.return_value": None}), mock.Mock()
        vars(result).update(
            {reporter.REPORTER_ATTRIBUTE: own, reporter.LISTENER_ATTRIBUTE: listener}
        )
        (test := sample()("test_passes")).run(result)
        (told,) = own.report.call_args.args[1]
        self.assertEqual(told.kind, Kind.PASS)
        listener.assert_called_once_with(test, [told], Evidence(), ())
        own.add_evidence.assert_not_called()

    def told_of_a_flaky_test(self, failures, retries=2, retries_by_itself=False):
        """Returns a mock of the reporter of a test that fails so many times, and then passes."""
        left = list(range(failures))

        class Sample(kit.TestCase):
            def test_it(self):
                if left:
                    self.fail(f"attempt {left.pop(0)}")

        own = mock.Mock(retries_by_itself=retries_by_itself, **{"refusal.return_value": None})
        vars(result := Result())[reporter.REPORTER_ATTRIBUTE] = own
        with machine(retries=retries):
            Sample("test_it").run(result)
        return own

    def test_a_pass_at_a_later_attempt_is_flaky_with_its_first_failure(self):
        own = self.told_of_a_flaky_test(2)
        self.assertEqual(own.report.call_args.args[1][0].kind, Kind.PASS)
        own.add_flaky.assert_called_once_with(mock.ANY, "AssertionError: attempt 0")
        own.stop_after_a_pass.assert_not_called()
        self.told_of_a_flaky_test(0).add_flaky.assert_not_called()

    def test_a_runner_that_retries_by_itself_is_told_of_the_first_failure(self):
        own = self.told_of_a_flaky_test(1, retries_by_itself=True)
        self.assertEqual(own.report.call_args.args[1][0].kind, Kind.FAILURE)

    def test_a_pass_in_another_process_still_stops_a_run_whose_device_is_dead(self):
        earlier = [{"failures": [{"type": "DeadDevice", "message": ""}]}]
        retried = retries.Retried([Event(Kind.PASS)], earlier, dead := RuntimeError())
        with mock.patch.object(retries, "retry", return_value=retried):
            own = self.told_of_a_flaky_test(1)
        own.stop_after_a_pass.assert_called_once_with(mock.ANY, dead)

    def test_an_interrupt_ends_the_run_and_keeps_the_failures_so_far(self):
        class Sample(kit.TestCase):
            @kit.xfail("a bug", raises=KeyError)
            def test_it(self):
                for error in (KeyError(), unittest.SkipTest(), AssertionError()):
                    with self.subTest():
                        raise error
                raise KeyboardInterrupt

        result = Result()
        self.assertRaises(KeyboardInterrupt, suite_of(Sample).run, result)
        # Python 3.10 tells of subtests only when the test ends.
        failed = ["failure"] * (sys.version_info >= (3, 11))
        self.assertEqual(result.calls, ["start", *failed, "stop"])

    def test_a_class_chooses_what_counts_as_a_failure(self):
        class Sample(kit.TestCase):
            failureException = KeyError

            def test_it(self):
                raise KeyError("x")

        Sample("test_it").run(result := Result())
        self.assertEqual(result.calls, ["start", "failure", "stop"])

    def test_only_torchruns_first_worker_prints(self):
        for rank, prints in [(0, True), (1, False)]:
            team = SimpleNamespace(team=lambda rank=rank: SimpleNamespace(rank=rank))
            runner = unittest.TextTestRunner(printed := io.StringIO())
            with mock.patch.multiple(torchrun_output, torchrun=team, atexit=mock.Mock(), _muted=[]):
                runner.run(sample()("test_passes"))
            self.assertEqual("Ran 1 test" in printed.getvalue(), prints)
            runner.stream.close()

    def test_a_test_lets_go_of_its_tensors(self):
        class Sample(kit.TestCase):
            def test_it(self):
                self.kept = torch.ones(1)
                held.append(weakref.ref(self.kept))

        held, test = [], Sample("test_it")
        test.run(Result())
        self.assertIsNone(held[0]())


class TestReruns(OnAPlainMachine):
    def attempts(self, *, compiled=True, may_rerun=True, reasons=()):
        """How often a variant that fails is executed, and the evidence that its runner gets."""
        reasons, executed = iter(reasons), []

        def execute(test, recorder):
            executed.append(recorder)
            recorder.raised(AssertionError("no"))

        case = Case("test", Variant(compiled=compiled), Source("T", "test", print, []))
        own = mock.Mock(may_rerun=may_rerun, **{"refusal.return_value": None})
        result = SimpleNamespace(startTest=id, stopTest=id, **{reporter.REPORTER_ATTRIBUTE: own})
        executor = SimpleNamespace(why_skipped=lambda test: next(reasons, None), execute=execute)
        run_and_report(MethodTest(unittest.TestCase(), case, id), result, executor)
        return len(executed), own.add_evidence.call_count

    def test_only_a_compiled_failure_is_tried_again(self):
        self.assertEqual(self.attempts(), (2, 1))
        self.assertEqual(self.attempts(compiled=False), (1, 0))
        self.assertEqual(self.attempts(may_rerun=False), (1, 1))

    def test_a_rerun_goes_through_the_gate(self):
        self.assertEqual(self.attempts(reasons=[None, "not now"]), (1, 1))


class TestDebug(OnAPlainMachine):
    def test_it_raises_the_first_thing_that_goes_wrong(self):
        cls = sample()
        for name, error in [
            ("fails", AssertionError),
            ("known", KeyError),
            ("skips", unittest.SkipTest),
            ("is_skipped", unittest.SkipTest),
        ]:
            with self.subTest(name):
                self.assertRaises(error, cls(f"test_{name}").debug)

    def test_it_raises_nothing_else(self):
        cls = sample()
        for name in ("passes", "stale", "skips_a_subtest"):
            try:
                cls(f"test_{name}").debug()
            except unittest.SkipTest:  # Left alone, it would skip this test.
                self.fail(f"{name} was skipped.")
