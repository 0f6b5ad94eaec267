"""Accepting new output and excusing known failures, in every row of the table."""

import re
import unittest

from test._ci.journals import command
from test.composition.table import ENV, ROWS_HERE, source_of, variants_of
from test.support import Project, slow_tier

MARKED = '''
import pytest

@isolated
class Marked(TestCase):
    @pytest.mark.xfail(reason="is known")
    def test_wrong(self): self.assertExpectedInline("wrong", """kept""")

    @pytest.mark.xfail(False, reason="is known elsewhere")
    def test_right(self): self.assertExpectedInline("right", """old""")
'''


@slow_tier
class TestUpkeep(unittest.TestCase):
    def test_accepting(self):
        """Rounds, ranks and examples agree in a passing body, and disagree in a failing one."""
        rows = [row for row in ROWS_HERE if "inline" in row]
        source = source_of(rows).replace('"""sound"""', '"""old"""')
        with Project(source + MARKED) as project:
            run = project.run("xdist", env=ENV | {"EXPECTTEST_ACCEPT": "1"})
            text = (project.path / "test_sample.py").read_text()
        variants = variants_of(rows)
        expected = {name: "failure" if v.fails else "pass" for name, v in variants.items()}
        expected |= {"Marked.test_wrong": "xfail", "Marked.test_right": "pass"}
        self.assertEqual(run.verdicts, expected, run)
        self.assertIn('("wrong", """kept""")', text)
        self.assertIn('("right", """right""")', text)
        for name in (name for name in variants if variants[name].fails):
            self.assertIn("disagree about the expectation", run.texts[name])
        literals = re.findall(r'assertExpectedInline\(word, """(\w+)', text)
        self.assertEqual(literals, ["sound", "old"] * len(rows))

    def test_excusing(self):
        """The entries that `report` writes cover the planted failures, and accept none of them."""
        env = ENV | {"TORCHTESTKIT_REPORT": "first", "TORCHTESTKIT_COMPILE_TRIAGE": "0"}
        with Project(source_of(ROWS_HERE)) as project:
            project.run("unittest", env=env)
            entries = command("report", project.path / "first", "--known-failures")[1]
            (project.path / "known.toml").write_text(entries)
            env |= {"TORCHTESTKIT_REPORT": "second", "TORCHTESTKIT_KNOWN_FAILURES": "known.toml"}
            run = project.run("run", env=env | {"EXPECTTEST_ACCEPT": "1"})
            status, report = command("report", project.path / "second")
        expected = {k: "xfail" if v.fails else "pass" for k, v in variants_of(ROWS_HERE).items()}
        self.assertEqual(run.verdicts, expected, run)
        self.assertNotRegex(run.output, "Accepted|Left as it was")
        self.assertEqual(status, 0, report)
        self.assertNotIn("match no test", report)
