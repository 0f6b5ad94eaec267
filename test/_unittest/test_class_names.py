"""Classes that one function makes have ids of their own, and only such classes are renamed."""

import json
import unittest

from test.support import PRELUDE, Project, by_tier, slow_tier

FACTORY = """
def make(base, works):
    class Suite(base):
        def test_it(self):
            log(self.id())
            if works is None: os.abort()
            self.assertTrue(works)
    return Suite

def make_one():
    class Lone(TestCase):
        def test_it(self): self.fail()
    return Lone
"""
SOURCE = f"""{FACTORY}
Broken, Fine = make(DeviceTestCase, False), make(DeviceTestCase, True)
Single = make_one()
"""
IMPORTS = f"{PRELUDE}from factory import make\n"


def verdicts(project):
    (journal,) = (project.path / "out").iterdir()
    records = [r for r in map(json.loads, journal.read_text().splitlines()) if "finish" in r]
    journal.unlink()
    return sorted((record["finish"], record["verdict"]) for record in records)


class TestFactories(unittest.TestCase):
    env = {"TORCHTESTKIT_REPORT": "out"}

    def test_ids_and_known_failures(self):
        entries = [
            "test_sample.BrokenCPU.test_it_cpu",
            "test_sample.make_one.<locals>.Lone.test_it",
        ]
        known = "".join(f'[[known]]\ntest = "{test}"\nreason = "r"\n' for test in entries)
        with Project(SOURCE, {"known.toml": known}) as project:
            for runner in by_tier("unittest", "run", "pytest"):
                project.run(runner, env=self.env | {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"})
                lone = "test_sample.Single.test_it" if runner == "pytest" else entries[1]
                expected = [(entries[0], "expected failure"), (lone, "expected failure")]
                expected.append(("test_sample.FineCPU.test_it_cpu", "pass"))
                self.assertEqual(verdicts(project), sorted(expected), runner)

    def test_a_stored_entry_with_the_shared_id_still_matches(self):
        known = '[[known]]\ntest = "test_sample.make.<locals>.SuiteCPU.test_it_cpu"\n'
        with Project(SOURCE, {"known.toml": f'{known}reason = "r"\nskip = true'}) as project:
            run = project.run("unittest", env={"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"})
        self.assertEqual(run.verdicts["BrokenCPU.test_it_cpu"], "skip", run)

    @slow_tier
    def test_a_factory_in_another_module_and_its_ranks(self):
        files = {
            "factory.py": f"{PRELUDE}{FACTORY}def setUpModule(): log('set up')",
            "test_a.py": f"{IMPORTS}Test = make(MultiProcessTestCase, False)",
            "test_b.py": f"{IMPORTS}Test = make(MultiProcessTestCase, True)",
        }
        with Project(files=files) as project:
            run = project.command(["-m", "unittest"], self.env)
            expected = [
                (f"test_{m}.TestCPU.test_it_cpu", v) for m, v in (("a", "failure"), ("b", "pass"))
            ]
            self.assertEqual(verdicts(project), expected, run)
        self.assertEqual(run.log[0], "set up")
        self.assertRegex(run.output, r"Rerun: .* python -m unittest test_a\.TestCPU\.")

    @slow_tier
    def test_after_a_crash_every_class_runs_once_the_kits_or_not(self):
        source = f"""{FACTORY}
A, B = make(TestCase, None), make(TestCase, False)
C, D = make(unittest.TestCase, None), make(unittest.TestCase, True)

class Twice(unittest.TestCase):
    def runTest(self): self.action()

def load_tests(loader, tests, pattern):
    nameless = [make(unittest.TestCase, works)("test_it") for works in (False, True)]
    first, second = Twice(), Twice()
    first.action, second.action = os.abort, lambda: log("second")
    named = map(loader.loadTestsFromTestCase, (A, B, C, D))
    return unittest.TestSuite([*named, *nameless, first, second])
"""
        with Project(source) as project:
            run = project.command(["-m", "torchtestkit", "run"], self.env)
            found = verdicts(project)
        names = [*"ABCD", "make.<locals>.Suite_3", "make.<locals>.Suite_4"]
        ids = [f"test_sample.{name}.test_it" for name in names]
        self.assertEqual(run.log, [*ids, "second"], run)
        words = ["error", "failure", "error", "pass", "failure", "pass"]
        self.assertEqual(
            [pair for pair in found if pair[0] in ids], list(zip(ids, words, strict=True))
        )
