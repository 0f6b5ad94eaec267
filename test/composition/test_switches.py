"""Every two switches work together, on every kind of test, under every way to run tests.

`project/` has each kind of test with each ending. A row of `ROWS` runs it with some switches on.
"""

import itertools
import re
import unittest
from pathlib import Path

from test._ci.journals import command
from test._cli.test_watch import Watching
from test.composition.table import HAS_SIM
from test.support import Project, linux_only, needs, slow_tier
from torchtestkit._ci.journal import reader

SWITCHES = {
    "adopt": {"TORCHTESTKIT_ADOPT": "1"},
    "simulate": {"TORCHTESTKIT_SIMULATE": "cuda", "TORCHTESTKIT_DEVICES": "cuda"},
    "compile": {"TORCHTESTKIT_COMPILE": "both", "TORCHTESTKIT_COMPILE_BACKEND": "eager"},
    "retries": {"TORCHTESTKIT_RETRIES": "1"},
    "known": {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"},
    "plugin": {"PYTHONPATH": "site"},
    "shards": {},
}
EVERY_SWITCH = " ".join(SWITCHES)
ROWS = {
    "unittest": ["simulate compile retries known plugin shards"],
    "run": [EVERY_SWITCH],
    "run -j 2": [EVERY_SWITCH, "adopt compile known", "simulate retries plugin"],
    "watch -j 2": [EVERY_SWITCH],
    "pytest": [EVERY_SWITCH, "adopt simulate shards", "compile retries shards"],
    "pytest -n 2": [EVERY_SWITCH, "adopt retries known plugin", "simulate compile known plugin"],
    "watch pytest": [EVERY_SWITCH],
}
GO_ON_AFTER_A_DEAD_DEVICE = ("run", "run -j 2", "watch -j 2", "pytest -n 2")

CLASSES = ("kit", "kitranks", "plainclass")
FUNCTIONS = ("marked", "markedranks", "plainfunction")
ENDINGS = ("passes", "fails", "flaky", "known", "leaks")

SOURCES = {
    path.name: path.read_text("utf-8") for path in Path(__file__).parent.glob("project/*.py")
}
FILES = {
    "bodies.py": SOURCES["bodies.py"],
    "test_classes.py": SOURCES["classes.py"],
    "known.toml": 'known = [{test = "*known*", reason = "is known", match = "planted"}]',
    "site/handles.py": "import sys; sys.path.append('.')\n" + SOURCES["handles.py"],
    "site/handles-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: handles\nVersion: 1\n",
    "site/handles-1.dist-info/entry_points.txt": "[torchtestkit.plugins]\na = handles:register\n",
}


def variant_of(name):
    """Returns the kind of test, the ending, and whether it is compiled."""
    words = re.split(r"[\W_]+", name.rpartition("test_")[2])
    (ending,) = {*ENDINGS, "dies"}.intersection(words)
    return words[0], ending, "compiled" in words


def expected_of(kinds, endings, switches):
    """Returns each variant's verdict, and what its body must have seen."""
    verdicts, seen = {}, {}
    for kind, ending in itertools.product(kinds, endings):
        obeys = "adopt" in switches or not kind.startswith("plain")
        on = switches if obeys else set()
        for compiled in {False, "compile" in on}:
            verdicts[kind, ending, compiled] = {
                "passes": "pass",
                "fails": "failure",
                "flaky": "flaky" if "retries" in on else "failure",
                "dies": "flaky",
                "known": "expected failure" if "known" in on else "failure",
                "leaks": "failure" if "plugin" in on else "pass",
            }[ending]
            facts = {"simulated": "simulate" in switches, "compiled": compiled, "seeded": obeys}
            facts["ranks"] = kind.endswith("ranks")
            seen[kind, ending, compiled] = {word for word in facts if facts[word]}
    return verdicts, seen


class Rows(unittest.TestCase):
    maxDiff = None

    def check(self, runner, row, endings=ENDINGS):
        switches = set(row.split()) - (set() if HAS_SIM else {"simulate"})
        env = {"TORCHTESTKIT_REPORT": "out", "TORCHTESTKIT_COMPILE_TRIAGE": "0"}
        env |= {"ENDINGS": " ".join(endings)}
        env |= {name: text for each in switches for name, text in SWITCHES[each].items()}
        has_functions = "pytest" in runner
        files = FILES | ({"test_functions.py": SOURCES["functions.py"]} if has_functions else {})
        output, lines = "", []
        with Project(files=files) as project:
            for shard in ("1/2", "2/2") if "shards" in switches else (None,):
                output += self.execute(project, runner, env | {"TORCHTESTKIT_SHARD": shard})
                lines += map(str.split, project.log.read_text().splitlines())
            results = [
                r for run in reader.read([project.path / "out"]) for r in run.results.values()
            ]
            report = command("report", project.path / "out")[1]
        verdicts, seen = expected_of(CLASSES + FUNCTIONS * has_functions, endings, switches)
        found = [(variant_of(r.test), "flaky" if r.flaky else r.verdict.value) for r in results]
        self.assertEqual(dict(found), verdicts, output[-20_000:])
        self.assertEqual(len(found), len(verdicts), "A test ran in both shards.")
        self.assertRegex(report, f"^(FAILED|OK): {len(verdicts)} tests")
        self.assertNotIn("match no test", report)
        for label, *facts in lines:
            if "plain" in label and "adopt" not in switches:
                facts = set(facts) - {"seeded"}  # The seed of an earlier test may still be set.
            self.assertEqual(set(facts), seen[variant_of(label)], label)
        self.assertEqual({variant_of(line[0]) for line in lines}, seen.keys())
        for result in results:
            self.assertEqual(result.is_simulated, "simulate" in switches, result.test)
            for failure in result.failures or result.flaky or ():
                self.assertRegex(failure["text"], "planted|device-side assert", result.test)

    def execute(self, project, runner, env):
        words = runner.split()
        if words[0] == "watch":
            with Watching(project, *words[1:], env=env) as watch:
                return watch.round()
        return project.command(["-m", *["torchtestkit"] * (words[0] == "run"), *words], env).output

    def check_rows(self, runner):
        for row in ROWS[runner]:
            with self.subTest(row):
                self.check(runner, row)
        if HAS_SIM and runner in GO_ON_AFTER_A_DEAD_DEVICE:
            with self.subTest("a dead device"):
                self.check(runner, EVERY_SWITCH, ["dies", "known"])


@slow_tier
@needs("pytest")
class TestAllAtOnce(Rows):
    def test_under_pytest(self):
        self.check("pytest", EVERY_SWITCH.replace("shards", ""), ["flaky", "known", "leaks"])


@slow_tier
class TestUnderUnittestsRunners(Rows):
    def test_unittest(self):
        self.check_rows("unittest")

    def test_run(self):
        self.check_rows("run")

    def test_run_on_two_cores(self):
        self.check_rows("run -j 2")

    @needs("watchfiles")
    @linux_only
    def test_watch(self):
        self.check_rows("watch -j 2")


@slow_tier
@needs("pytest")
class TestUnderPytest(Rows):
    def test_pytest(self):
        self.check_rows("pytest")

    @needs("xdist")
    def test_xdist(self):
        self.check_rows("pytest -n 2")

    @needs("watchfiles")
    @linux_only
    def test_watch(self):
        self.check_rows("watch pytest")


class TestTheRows(unittest.TestCase):
    def test_each_switch_is_on_with_each_other_and_without_it(self):
        rows = [row.split() for rows in ROWS.values() for row in rows]
        for one, other in itertools.permutations(SWITCHES, 2):
            found = {other in row for row in rows if one in row}
            self.assertEqual(found, {False, True}, (one, other))
