"""Runs the files in `samples/`, which are written as pytest's users write."""

from pathlib import Path

from test.support import Scenario, by_tier, needs


def sample(name):
    return (Path(__file__).parent / "samples" / name).read_text(encoding="utf-8")


@needs("pytest")
class UnderPytest(Scenario):
    runners = by_tier("pytest", "xdist")
    arguments = {"xdist": ["--dist=loadfile"]}

    def check_output(self, *texts):
        for run in self.runs:
            for text in texts:
                self.assertIn(text, run.output, run)
