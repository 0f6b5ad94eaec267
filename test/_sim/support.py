"""Runs the files in `programs/`, which must give the same verdicts on hardware."""

import ast
import re
from pathlib import Path

from test._devices.support import needs_sim
from test.support import Scenario

PROGRAMS = Path(__file__).with_name("programs")
AS_CUDA = {"TORCHTESTKIT_SIMULATE": "cuda", "TORCHTESTKIT_DEVICES": None}
AS_SIM = {"TORCHTESTKIT_DEVICES": "cpu,sim"}


def programs(*names):
    """Returns a project's files, in which each of the named programs is a test module."""
    files = {f"test_{name}.py": (PROGRAMS / f"{name}.py").read_text("utf-8") for name in names}
    return files | {"likeness.py": (PROGRAMS / "likeness.py").read_text("utf-8")}


def methods_of(name):
    """Yields the class, the name and the commented lines of each test in a program."""
    lines = (source := (PROGRAMS / f"{name}.py").read_text("utf-8")).splitlines()
    for cls in ast.parse(source).body:
        for method in cls.body if isinstance(cls, ast.ClassDef) else ():
            if getattr(method, "name", "").startswith("test_"):
                numbers = range(method.lineno, method.end_lineno + 1)
                found = ((n, re.search(r"  # (.*)", lines[n - 1])) for n in numbers)
                yield cls.name, method.name, {match[1]: n for n, match in found if match}


@needs_sim
class ProgramScenario(Scenario):
    env = AS_CUDA

    def variants_of(self, run, cls, test):
        pattern = rf"{cls}(CPU|CUDA|SIM)?\.{test}(_\w+)?"
        found = [name for name in run.verdicts if re.fullmatch(pattern, name)]
        self.assertTrue(found, f"{cls}.{test} did not run {run}")
        return found

    def check_program_passes(self, name, only=None):
        for run in self.runs:
            for cls, test, _ in methods_of(name):
                for variant in self.variants_of(run, cls, test) if only in (None, cls) else ():
                    self.check(variant, "pass")

    def check_bugs_fail(self, name, only=None):
        """A race names the lines that its test marks, and a refusal has the comment's words."""
        for run in self.runs:
            for cls, test, comments in methods_of(name):
                for variant in self.variants_of(run, cls, test) if only in (None, cls) else ():
                    self.assertIn(run.verdicts[variant], ("failure", "error"), variant)
                    self.assertTrue(comments, variant)
                    for words, line in comments.items():
                        is_race = words in ("First", "Then")
                        pattern = rf"(?s){words}: [^\n]* at test_{name}.py:{line}\n.*Missing: "
                        self.assertRegex(
                            run.texts[variant], pattern if is_race else f"Error: .*{words}"
                        )


def disagreements(simulated, real):
    """Returns a line for each test that ends differently. A skip on hardware says nothing."""
    words = {"failure": "fails", "error": "fails", "pass": "passes", "skip": "skips", None: "lacks"}
    lines = []
    for name in sorted(simulated | real):
        ours, theirs = (words[verdicts.get(name)] for verdicts in (simulated, real))
        if theirs not in (ours, "skips"):
            lines.append(f"The simulator {ours} and hardware {theirs} {name}")
    return lines
