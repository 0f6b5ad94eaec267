"""A failure shows the user's lines alone, and ends with a command that works."""

import re
import unittest

from test.support import BOTH_RUNNERS, PRELUDE, Project, Scenario, by_tier


class TestTracebacks(Scenario):
    runners = BOTH_RUNNERS
    source = """
        def wrap(test):
            @functools.wraps(test)
            def wrapper(self, n): test(self, n=n)
            return wrapper

        def helper(test): test.assertEqual(torch.ones(1), [2])

        class T(DeviceTestCase):
            @dtypes(torch.int8)
            @wrap
            @parametrize("n", [1])
            def test_decorated(self, n): helper(self)

            def test_chained(self):
                try: self.make_tensor("bad")
                except TypeError as error: raise KeyError from error

            @devices("cdua")
            def test_misused(self): pass

        class Ranks(MultiProcessTestCase):
            def test_it(self): helper(self)
    """

    def test_the_kit_stays_out(self):
        for name, verdict, line in [
            ("TCPU.test_decorated_n_1_cpu_int8", "failure", "def helper(test)"),
            ("TCPU.test_chained_cpu", "error", 'self.make_tensor("bad")'),
            ("TCPU.test_misused", "error", "def test_misused"),
            ("RanksCPU.test_it_cpu", "failure", "def helper(test)"),
        ]:
            self.check(name, verdict, line, "Rerun: ", absent=["torchtestkit/", "contextlib"])


class TestRerunCommand(unittest.TestCase):
    def test_it_reruns_that_variant_with_the_same_numbers(self):
        source = f"""{PRELUDE}
class T(DeviceTestCase):
    @slow
    @parametrize("n", [1, 2])
    def test_it(self, n):
        log(n, torch.rand(()).item())
        self.assertEqual(n, 1)

if __name__ == "__main__":
    unittest.main()
"""
        with Project(files={"my tests/test_x.py": source}) as project:
            for command in by_tier(
                "RUN_SLOW=yes TORCHTESTKIT_SEED=random python -m unittest discover -s 'my tests'",
                "RUN_SLOW=yes TORCHTESTKIT_SEED=random python 'my tests/test_x.py'",
                "python -m pytest --ttk-slow --ttk-seed random",
            ):
                with self.subTest(command):
                    first = project.command(command)
                    again = project.command(re.search("Rerun: (.*)", first.output)[1])
                    self.assertEqual((again.status, again.log), (1, first.log[1:]), again)
                    self.assertEqual(len(again.log), 1)

    def test_it_works_in_another_checkout(self):
        source = """
            class T(TestCase):
                def test_it(self): self.fail("planted")
        """
        files = {"ci/known.toml": "", "more/test_y.py": ""}
        switches = {
            "TORCHTESTKIT_KNOWN_FAILURES": "ci/known.toml",
            "TORCHTESTKIT_COMPILE_PATHS": "more,.",
        }
        with Project(source, files) as project:
            command = re.search("Rerun: (.*)", project.run("unittest", env=switches).output)[1]
        self.assertIn("PATHS=more,. ", command)
        with Project(source, files) as other:
            self.assertIn("AssertionError: planted", other.command(command).output)
