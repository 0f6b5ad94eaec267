"""Compares compiled variants with `PYTORCH_TEST_WITH_DYNAMO=1`, on test files of PyTorch's own.

    python benchmarks/against_dynamo.py pytorch/test/test_indexing.py pytorch/test/test_shape_ops.py

The files are copied, and never changed. One copy runs as it is under PyTorch's switch. The other is
migrated, and runs with `TORCHTESTKIT_COMPILE=only`. Both use the `eager` backend, on the CPU.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from common import Claim, machine, readable

PYTORCHS = {"PYTORCH_TEST_WITH_DYNAMO": "1", "PYTORCH_TESTING_DEVICE_ONLY_FOR": "cpu"}
KITS = {
    "TORCHTESTKIT_COMPILE": "only",
    "TORCHTESTKIT_COMPILE_BACKEND": "eager",
    "TORCHTESTKIT_DEVICES": "cpu",
}
RESULTS = "results.json"


@dataclass(frozen=True)
class Run:
    """One side's outcome. `problems` has the verdict and reason of each test that is no pass."""

    tests: int
    problems: dict[str, tuple[str, str]]
    wall: float
    cpu: float

    def named(self, verdict: str) -> dict[str, str]:
        return {name: why for name, (kind, why) in self.problems.items() if kind == verdict}


def run_here() -> None:
    """Runs the test files of the current folder, and writes their verdicts there."""
    sys.path.insert(0, os.getcwd())
    modules = sorted(path.stem for path in Path().glob("*.py"))
    result = unittest.main(module=None, argv=["unittest", "-b", *modules], exit=False).result
    found = {
        "skip": result.skipped,
        "expected failure": result.expectedFailures,
        "failure": [*result.failures, *result.errors],
    }
    found["failure"] += [(test, "unexpected success") for test in result.unexpectedSuccesses]
    problems = {
        getattr(test, "test_case", test).id().removesuffix("_compiled"): (verdict, why)
        for verdict, tests in found.items()
        for test, why in tests
    }
    Path(RESULTS).write_text(json.dumps([result.testsRun, problems]))


def measure(files: list[Path], switches: dict[str, str], *, migrated: bool) -> Run:
    """Runs copies of `files` in a fresh interpreter, whose start is part of the time."""
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            shutil.copy(file, folder)
        if migrated:
            command = [sys.executable, "-m", "torchtestkit", "migrate", folder]
            subprocess.run(command, check=True, capture_output=True)
        command = [sys.executable, str(Path(__file__).resolve()), "--run-here"]
        before, started = os.times(), time.perf_counter()
        ended = subprocess.run(command, cwd=folder, env=os.environ | switches, capture_output=True)
        wall, after = time.perf_counter() - started, os.times()
        if ended.returncode:
            sys.exit(ended.stderr.decode(errors="replace"))
        cpu = sum(after[2:4]) - sum(before[2:4])  # The children's user and system time.
        tests, problems = json.loads(Path(folder, RESULTS).read_text())
        return Run(tests, problems, wall, cpu)


def compare(files: list[Path]) -> None:
    theirs = measure(files, PYTORCHS, migrated=False)
    ours = measure(files, KITS, migrated=True)
    print("| Run | Tests | Failures | Skips | Wall time | CPU time |\n|---|---|---|---|---|---|")
    for label, run in (("`PYTORCH_TEST_WITH_DYNAMO=1`", theirs), ("Compiled variants", ours)):
        counts = f"{run.tests} | {len(run.named('failure'))} | {len(run.named('skip'))}"
        print(f"| {label} | {counts} | {readable(run.wall)} | {readable(run.cpu)} |")
    failures, skips = (
        {name: why for name, why in ours.named(kind).items() if name not in theirs.named(kind)}
        for kind in ("failure", "skip")
    )
    for name, why in failures.items():
        print(f"\nFails only as a compiled variant: {name}\n{why}")
    print("\nSkipped only as compiled variants:")
    for name, count in Counter(name.partition("_cpu")[0] for name in skips).items():
        print(f"  {name} ({count})")
    more_skips = 100 * (len(ours.named("skip")) - len(theirs.named("skip"))) / ours.tests
    Claim(
        "failures that PyTorch's switch does not have", len(failures), at_most=0, unit=""
    ).record()
    Claim("more skips than PyTorch's switch", more_skips, at_most=5, unit="%").record()
    Claim("CPU time over that of PyTorch's switch", ours.cpu / theirs.cpu, at_most=1).record()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, help="test files that are not migrated")
    parser.add_argument("--run-here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run_here:
        run_here()
    elif arguments.files:
        print(f"{machine()}\n")
        compare(arguments.files)
    else:
        parser.error("give it at least one test file")
