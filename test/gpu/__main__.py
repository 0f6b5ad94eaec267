"""`make gpu`: runs `doctor`, this folder's tests and the examples, on the GPU and Python at hand.

It installs nothing and needs no network. Each result is printed as it comes, and added to
`summary.txt` in the folder of results, beside each step's whole output.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from test.support import ROOT, kill_with_descendants


@dataclass(frozen=True)
class Step:
    name: str
    arguments: tuple
    """These are Python's arguments."""
    folder: Path = ROOT


def steps():
    """Returns the steps, the most telling first: `test_cuda.py` has what all else relies on."""
    found = [Step("doctor", ("-m", "torchtestkit", "doctor"))]
    files = sorted(ROOT.glob("test/gpu/test_*.py"), key=lambda f: (f.stem != "test_cuda", f))
    for file in files:
        for suite in unittest.defaultTestLoader.loadTestsFromName(f"test.gpu.{file.stem}"):
            for cls in {type(test) for test in suite}:
                name = f"{cls.__module__}.{cls.__name__}"
                found.append(Step(name.removeprefix("test.gpu."), ("-m", "unittest", "-v", name)))
    for file in sorted(ROOT.glob("examples/test_*.py")):
        run = ("-m", "torchtestkit", "run", "-v", file.stem)
        found.append(Step(f"examples.{file.stem}", run, file.parent))
    return found


class Session:
    """Runs steps side by side until a deadline. A step that the deadline cuts off has failed."""

    def __init__(self, results, seconds, variables):
        self._results, self._variables = results, variables
        self._deadline, self._lock = time.monotonic() + seconds, threading.Lock()

    def run(self, steps, at_once):
        """Returns whether every step passed."""
        (self._results / "summary.txt").write_text("")
        with ThreadPoolExecutor(at_once) as pool:
            try:
                passed = list(pool.map(self._run, steps))
            finally:
                self._deadline = 0  # After Ctrl-C, this ends the steps that are left.
        self._say(f"{sum(passed)} of {len(passed)} steps passed. See {self._results}.")
        return all(passed)

    def _run(self, step):
        began, log = time.monotonic(), self._results / f"{step.name}.log"
        if began > self._deadline:
            self._say(f"NOT RUN      {step.name}")
            return False
        status = self._follow(step, log)
        lines = log.read_text("utf-8", errors="replace").strip().splitlines()
        word = "OUT OF TIME" if status is None else "FAILED" if status else "ok"
        heading = f"{word:11}  {step.name}, {time.monotonic() - began:.0f} s"
        shown = lines if step.name == "doctor" else lines[-1 if status == 0 else -30 :]
        self._say("\n    ".join([heading, *shown]))
        return status == 0

    def _follow(self, step, log):
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-u", *step.arguments],
                cwd=step.folder,
                env=os.environ | self._variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while process.poll() is None:
            if time.monotonic() > self._deadline:
                kill_with_descendants(process.pid)
                process.wait()
                return None
            time.sleep(0.1)
        return process.returncode

    def _say(self, text):
        with self._lock, (self._results / "summary.txt").open("a", encoding="utf-8") as summary:
            print(text, file=summary)
            print(text, flush=True)


def require_a_gpu():
    for package in ("torch", "expecttest", "hypothesis", "packaging"):
        if importlib.util.find_spec(package) is None:
            sys.exit(
                f"{sys.executable} lacks {package}. On a machine with no network, bring a folder "
                f"that `pip install --target FOLDER {package}` has filled, and set PYTHONPATH."
            )
    import torch

    if os.environ.get("TORCHTESTKIT_SIMULATE") or not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no real GPU, so nothing was checked.")


def search_path(results):
    """Returns a PYTHONPATH on which pytest finds the kit's plugin, even if it is not installed."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = [str(ROOT), *map(os.path.abspath, given)]
    if not importlib.metadata.entry_points(group="pytest11", name="torchtestkit"):
        (about := results / "site/torchtestkit-0.dist-info").mkdir(parents=True, exist_ok=True)
        (about / "METADATA").write_text("Name: torchtestkit\nVersion: 0\n")
        plugin = "[pytest11]\ntorchtestkit = torchtestkit.pytest_plugin\n"
        (about / "entry_points.txt").write_text(plugin)
        path.append(str(about.parent))
    return os.pathsep.join(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "reports/gpu")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for all the steps")
    parser.add_argument("--jobs", type=int, default=min(8, max(2, (os.cpu_count() or 1) // 2)))
    parser.add_argument("only", nargs="*", help="run the steps whose names contain one of these")
    options = parser.parse_args()
    require_a_gpu()
    chosen = [s for s in steps() if any(word in s.name for word in options.only or [""])]
    if not chosen:
        parser.error("no step has such a name")
    (results := options.results.resolve()).mkdir(parents=True, exist_ok=True)
    variables = {
        "PYTHONPATH": search_path(results),
        "PYTORCH_TEST_WITH_SLOW": "1",
        "TORCHTESTKIT_DEVICES": "cuda",
    }
    return int(not Session(results, options.seconds, variables).run(chosen, options.jobs))


if __name__ == "__main__":
    sys.exit(main())
