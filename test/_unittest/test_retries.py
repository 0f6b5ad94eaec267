"""`TORCHTESTKIT_RETRIES` under every runner, and what a failed test printed in the reports."""

import unittest
from xml.etree import ElementTree

from test._devices.support import needs_sim
from test.support import Project, by_tier, needs, slow_tier
from torchtestkit._ci.journal import reader

ENV = {"TORCHTESTKIT_RETRIES": "2", "TORCHTESTKIT_REPORT": "out"}
ATTEMPT = """
    def attempt(name):
        log(name)
        return open(os.environ["SAMPLE_LOG"]).read().split().count(name)
"""
SOURCE = f"""{ATTEMPT}
    class T(TestCase):
        def setUp(self): self.assertFalse(hasattr(self, "used"))

        def test_flaky(self):
            self.used = True  # A source that speaks of UsageError has not raised one.
            self.assertEqual(attempt("flaky"), 3, "not yet")

        def test_subtest(self):
            with self.subTest(): self.assertEqual(attempt("subtest"), 2)

        def test_broken(self):
            print("<said>", "x" * 50_000, "last words")
            self.fail(f"attempt {{attempt('broken')}}")

        def test_then_skips(self):
            if attempt("skips") > 1: self.skipTest("no pass")
            self.fail()

        def test_passes(self): attempt("passes")

        def test_misused(self): raise UsageError(attempt("misused"))
"""


def results_in(project):
    (run,) = reader.read([str(project.path / "out")])
    return {test.rpartition(".")[2]: result for test, result in run.results.items()}


class TestRetries(unittest.TestCase):
    def test_only_a_pass_replaces_a_failure_and_every_report_says_flaky(self):
        for runner in (*by_tier("unittest", "run"), *by_tier("pytest", "xdist")):
            with self.subTest(runner), Project(SOURCE) as project:
                self.check(project, project.run(runner, env=ENV))

    def check(self, project, run):
        passes = dict.fromkeys(["T.test_flaky", "T.test_subtest", "T.test_passes"], "pass")
        failures = dict.fromkeys(["T.test_broken", "T.test_then_skips"], "failure")
        self.assertIn(run.verdicts.pop("T.test_misused"), ("error", "failure"), run)
        self.assertEqual(run.verdicts, passes | failures, run)
        self.assertEqual([run.log.count(n) for n in ("broken", "passes", "misused")], [3, 1, 1])
        self.assertIn("attempt 1", run.texts["T.test_broken"])
        self.assertIn('self.fail(f"attempt', run.texts["T.test_broken"])  # Its traceback is whole.
        self.assertRegex(run.output, r"Flaky: 2 tests failed, and then passed.\n.*test_")
        results = results_in(project)
        self.assertIn("not yet", results["test_flaky"].flaky[0]["text"])
        self.assertIsNone(results["test_passes"].flaky)
        self.assertRegex(output := results["test_broken"].output, r"(?s)^<said> x.*last words\n$")
        self.assertLess(len(output), 21_000)
        report = project.command(
            ["-m", "torchtestkit", "report", "out", "--junit", "r.xml", "--html", "r.html"]
        )
        self.assertRegex(report.output, r"Flaky \(2\)")
        junit = ElementTree.parse(project.path / "r.xml")
        self.assertEqual(len(junit.findall(".//flakyFailure")), 2)
        self.assertIn("<said>", "".join(node.text for node in junit.iter("system-out")))
        self.assertRegex((project.path / "r.html").read_text("utf-8"), r"It printed:.*last words")

    @needs("pytest")
    @slow_tier
    def test_a_function_gets_fresh_fixtures(self):
        source = f"""{ATTEMPT}
    import pytest

    @pytest.fixture
    def bag(): return []

    @pytest.fixture(scope="module")
    def wide(): assert attempt("wide") > 1

    def test_it(bag, wide):
        bag.append(1)
        assert bag == [1] and attempt("function") == 2
"""
        with Project(source) as project:
            run = project.run("pytest", env=ENV | {"TORCHTESTKIT_ADOPT": "1"})
        self.assertEqual((run.status, run.verdicts), (0, {"test_sample.test_it": "pass"}), run)


@needs_sim
@slow_tier
class TestInAFreshProcess(unittest.TestCase):
    source = f"""{ATTEMPT}
    class T(DeviceTestCase):
        def test_1(self, device):
            if attempt("first") == 1:
                if "CRASH" in os.environ: os._exit(3)
                torch.ones(2, device=device)[torch.tensor([5], device=device)]

        def test_2(self, device): torch.ones(1, device=device).item()
"""

    def test_the_run_goes_on_where_it_can_and_fails_where_it_cannot(self):
        cases = [
            ("run", {}),
            ("run", {"CRASH": "1"}),
            ("xdist", {}),
            ("unittest", {}),
            ("pytest", {}),
        ]
        for runner, more in cases:
            with self.subTest(runner, **more), Project(self.source) as project:
                run = project.run(runner, env=ENV | more | {"TORCHTESTKIT_DEVICES": "sim"})
                goes_on = runner in ("run", "xdist")
                self.assertEqual(run.status, int(not goes_on), run)
                self.assertIn("Flaky: 1 test", run.output)
                self.assertEqual("test_2_sim" in (results := results_in(project)), goes_on)
                self.assertTrue(results["test_1_sim"].flaky)
