"""What the journal costs a test, how `report` scales, and how even timed shards are."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import Claim, machine, readable

from torchtestkit._ci.journal import reader

TESTS = 20_000
EMPTY = f"""
import torch, torchtestkit as kit

class T(kit.DeviceTestCase):
    @kit.dtypes(torch.float32)
    @kit.parametrize("n", range({TESTS}))
    def test_it(self, n): pass
"""
UNEVEN = """
import random, time, torchtestkit as kit

generator = random.Random(0)
SECONDS = [generator.lognormvariate(-4.5, 1.5) for _ in range(300)]

class T(kit.TestCase):
    @kit.parametrize("n", range(300))
    def test_it(self, n): time.sleep(SECONDS[n])
"""


def run_tests(folder: Path, **switches: str) -> float:
    """The seconds that `unittest` reports."""
    environ = os.environ | {f"TORCHTESTKIT_{name}": value for name, value in switches.items()}
    command = [sys.executable, "-m", "unittest"]
    done = subprocess.run(command, cwd=folder, env=environ, check=True, capture_output=True)
    return float(re.findall(rb"Ran \d+ tests? in ([\d.]+)s", done.stderr)[0])


def journal_cost(folder: Path, rounds: int) -> None:
    (folder / "test_empty.py").write_text(EMPTY)
    pairs = [(run_tests(folder), run_tests(folder, REPORT=f"r{n}")) for n in range(rounds)]
    without, with_it = (statistics.median(side) / TESTS for side in zip(*pairs, strict=True))
    print(
        f"An empty test: {readable(without)}, and {readable(with_it)} with the journal "
        f"(+{readable(with_it - without)}, {with_it / without:.2f}x).\n"
    )
    Claim("the journal, per test", (with_it - without) * 1e6, at_most=100, unit=" us").record()
    (folder / "test_empty.py").unlink()


def multiply(journal: Path, target: Path, tests: int) -> None:
    """Copies of a real journal under other module names, in which one test in 100 fails."""
    target.mkdir()
    failure = {"type": "ValueError", "origin": "x.py:1", "text": "A line of a traceback.\n" * 40}
    lines = journal.read_text().splitlines(keepends=True)
    for n in range(4, len(lines) - 1, 200):
        failed = {"verdict": "error", "failures": [failure | {"message": f"size {n}"}]}
        lines[n] = json.dumps(json.loads(lines[n]) | failed) + "\n"
    text = "".join(lines)
    for n in range(tests // TESTS):
        renamed = text.replace("test_empty.", f"test_{n}.").replace('"name":"', f'"name":"{n}', 1)
        (target / f"{n}.jsonl").write_text(renamed)


def measured(*arguments: str) -> tuple[float, int]:
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
    output = child.stdout.read()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert arguments[0] == "-c" or output.startswith(b"FAILED"), output
    return time.perf_counter() - started, usage.ru_maxrss // 1024


def scaling(folder: Path, sizes: list[int]) -> None:
    print("| Tests | `json.loads` of each line | `report` | Ratio | Peak memory |")
    print("|---|---|---|---|---|")
    parse = "import json, fileinput\nfor line in fileinput.input(): json.loads(line)"
    for tests in sizes:
        multiply(next((folder / "r0").iterdir()), target := folder / str(tests), tests)
        floor, _ = measured("-c", parse, *map(str, target.iterdir()))
        seconds, megabytes = measured("-m", "torchtestkit", "report", str(target))
        cells = [f"{tests:,}", readable(floor), readable(seconds), f"{seconds / floor:.1f}x"]
        print("|", " | ".join([*cells, f"{megabytes} MB"]), "|", flush=True)
        share, label = tests / 100_000, f"`report` on {tests:,} tests"
        Claim(label, seconds, at_most=10 * share, unit=" s").record()
        Claim(label, megabytes, at_most=500 * share, unit=" MB").record()


def page(folder: Path, tests: int, rounds: int) -> None:
    """Times a browser that draws the HTML report, beside one that draws an empty page."""
    if not (browser := shutil.which("chromium")):
        print("\nThe HTML page was not timed, since chromium is not on the path.")
        return
    measured("-m", "torchtestkit", "report", str(folder / str(tests)), "--html", f"{folder}/r.html")
    (folder / "empty.html").write_text("<table><td>")
    command = [browser, "--headless", "--disable-background-networking", "--dump-dom"]
    command += [f"--user-data-dir={folder / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]

    def seconds(name: str) -> float:
        started = time.perf_counter()
        done = subprocess.run([*command, (folder / name).as_uri()], capture_output=True, check=True)
        assert b"<td>" in done.stdout, done
        return time.perf_counter() - started

    pairs = [(seconds("empty.html"), seconds("r.html")) for _ in range(rounds)]
    empty, full = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"\nChromium starts and draws the page of {tests:,} tests in {readable(full)}, "
        f"and an empty page in {readable(empty)} ({full / empty:.1f}x)."
    )


def balance(folder: Path, count: int = 4) -> None:
    (folder / "test_uneven.py").write_text(UNEVEN)
    print(f"\n| {count} shards | Seconds | Slowest over the mean |\n|---|---|---|")
    for name, timings in (("hash", ""), ("time", "hash")):
        for n in range(1, count + 1):
            run_tests(folder, SHARD=f"{n}/{count}", REPORT=name, TIMINGS=timings)
        runs = reader.read([str(folder / name)])
        loads = [sum(result.seconds for result in run.results.values()) for run in runs]
        seconds = ", ".join(f"{load:.2f}" for load in loads)
        skew = max(loads) / statistics.mean(loads)
        print(f"| By {name} | {seconds} | {skew:.2f}x |")
        if timings:
            Claim("the slowest timed shard over the mean", skew, at_most=1.1).record()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as name:
        journal_cost(Path(name), arguments.rounds)
        scaling(Path(name), arguments.sizes)
        page(Path(name), arguments.sizes[0], arguments.rounds)
        balance(Path(name))
