"""A journal that cannot be written to its end is one clear error, and costs no verdict."""

import unittest

from test._ci.journals import command
from test.support import Project, by_tier, linux_only, slow_tier

TESTS = """
    class T(TestCase):
        @parametrize("n", range(300))
        def test_it(self, n): pass
"""
ENV = {"TORCHTESTKIT_REPORT": "out", "PYTHONDONTWRITEBYTECODE": "1"}


@slow_tier
@linux_only
class TestFullDisk(unittest.TestCase):
    def check(self, project, runner, blocks):
        run = project.command(f"ulimit -f {blocks}; python -m {runner}", ENV)
        self.assertNotEqual(run.status, 0, run)
        self.assertEqual(run.output.count("cannot be written: File too large"), 1, run)
        self.assertNotIn("Traceback", run.output)
        status, text = command("report", project.path / "out")[:2]
        self.assertEqual(status, 1)
        self.assertRegex(text, r"^INCOMPLETE: (\d+ tests \(\d+ passed\)|0 tests)\n")
        return run.output

    def test_the_tests_go_on(self):
        for runner in by_tier("unittest", "pytest"):
            with self.subTest(runner), Project(TESTS) as project:
                self.assertRegex(self.check(project, runner, 40), r"Ran 300 tests|300 passed")

    def test_run_stops_when_it_cannot_keep_its_own_records(self):
        with Project(TESTS) as project:
            output = self.check(project, "torchtestkit run", 80)
        self.assertRegex(output, r"(?s)The run stopped because .*tests did not run.*\nFAILED\n")

    def test_run_goes_on_when_only_the_journal_is_full(self):
        source = f"""{TESTS}
    def setUpModule():
        for name in os.listdir("/proc/self/fd"):
            if os.path.realpath(f"/proc/self/fd/{{name}}").endswith(".jsonl"):
                os.dup2(os.open("/dev/full", os.O_WRONLY), int(name))
"""
        with Project(source) as project:
            run = project.command(["-m", "torchtestkit", "run"], ENV)
            self.assertEqual(command("report", project.path / "out")[0], 1)
        self.assertEqual(run.status, 2, run)
        self.assertRegex(run.output, r"(?s)Ran 300 tests.*OK.*cannot be written: No space left")
