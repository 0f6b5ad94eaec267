"""Every two features work together, under every runner, whole and in shards."""

import itertools
import unittest
from collections import Counter

from test._ci.journals import command
from test._devices.support import needs_sim
from test.composition.table import ENV, FACTORS, ROWS, ROWS_HERE, source_of, variants_of
from test.support import ABSENT, Project, needs, slow_tier
from torchtestkit._ci import shards
from torchtestkit._ci.journal import reader

VARIANTS = variants_of(ROWS_HERE)


class Table:
    """Each class runs every row, and expects the same of it."""

    runners = ()
    """One for each shard."""

    @classmethod
    def setUpClass(cls):
        env = ENV | {"TORCHTESTKIT_REPORT": "out", "TORCHTESTKIT_COMPILE_TRIAGE": "0"}
        count, cls.runs = len(cls.runners), []
        with Project(source_of(ROWS_HERE)) as project:
            for number, runner in enumerate(cls.runners, 1):
                shard = {"TORCHTESTKIT_SHARD": f"{number}/{count}" if count > 1 else None}
                cls.runs.append(project.run(runner, env=env | shard))
            cls.journals = reader.read([project.path / "out"])
            cls.report = command("report", project.path / "out")

    def test_each_variant_runs_once_and_has_its_verdict(self):
        expected = Counter((k, "failure" if v.fails else "pass") for k, v in VARIANTS.items())
        found = Counter(pair for run in self.runs for pair in run.verdicts.items())
        self.assertEqual(found, expected, "\n".join(map(str, self.runs)))
        for run in self.runs:
            self.assertEqual(run.status, 1, run)  # So no shard is empty.

    def test_each_failure_is_the_planted_one(self):
        texts = {name: text for run in self.runs for name, text in run.texts.items()}
        for name, variant in VARIANTS.items():
            for text in variant.texts if variant.fails else ():
                self.assertIn(text, texts[name], name)

    def test_the_factors_of_each_row_were_in_force_and_no_others(self):
        lines = [line.split() for run in self.runs for line in run.log]
        self.assertEqual(
            {(name, frozenset(factors)) for name, *factors in lines},
            {(name, variant.witnessed) for name, variant in VARIANTS.items()},
        )

    def test_the_journals_agree(self):
        found = [(k, v.is_problem) for run in self.journals for k, v in run.results.items()]
        self.assertCountEqual(found, [(f"test_sample.{k}", v.fails) for k, v in VARIANTS.items()])
        failures = [
            v.failures[0] for run in self.journals for v in run.results.values() if v.failures
        ]
        self.assertEqual(
            {each["origin"].partition(":")[0] for each in failures}, {"test_sample.py"}
        )
        self.assertEqual(self.report[0], 1)
        self.assertRegex(self.report[1], f"^FAILED: {len(VARIANTS)} tests")


class TestShards(Table, unittest.TestCase):
    runners = "unittest", "unittest" if "pytest" in ABSENT else "pytest"

    @needs_sim
    def test_no_row_is_left_out(self):
        self.assertEqual(ROWS_HERE, ROWS)


@slow_tier
class TestShardsOfTheOtherRunners(Table, unittest.TestCase):
    runners = "xdist", "run"


@slow_tier
class TestUnittest(Table, unittest.TestCase):
    runners = ("unittest",)


@slow_tier
class TestRun(Table, unittest.TestCase):
    runners = ("run",)


@slow_tier
class TestPytest(Table, unittest.TestCase):
    runners = ("pytest",)


@slow_tier
class TestXdist(Table, unittest.TestCase):
    runners = ("xdist",)


class TestTheTable(unittest.TestCase):
    @needs("pytest")
    def test_every_pair_of_values_is_in_it(self):
        variants, cases = {f"test_sample.{k}": v for k, v in variants_of(ROWS).items()}, []
        for table in Table.__subclasses__():
            for test, shard in shards.assign(variants, len(table.runners), {}).items():
                case = {factor: factor in variants[test].factors for factor in FACTORS}
                case |= {"runner": table.runners[shard], "shards": len(table.runners) > 1}
                cases.append(case)
        values = dict.fromkeys([*FACTORS, "shards"], (False, True))
        values["runner"] = "unittest", "run", "pytest", "xdist"
        for a, b in itertools.combinations(values, 2):
            found = {(case[a], case[b]) for case in cases}
            self.assertEqual(found, set(itertools.product(values[a], values[b])), (a, b))

    def test_every_factor_is_also_tried_in_the_runners_own_process(self):
        apart = {"ranks", "isolated"}
        found = set().union(*(row for row in ROWS if not row & apart))
        self.assertEqual(found, set(FACTORS) - apart)
