"""Seconds per multi-process test, beside the harnesses of `torch.testing._internal`, in one run."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from common import Claim, machine, readable, with_bytecode

PEER, OURS = "MultiProcessTestCase", "torchtestkit"
HARNESSES = (PEER, "MultiProcContinuousTest", "a bare fork", OURS)
TARGETS = {"all-reduce": 80, "DDP + Adam": 50}
"""On up to 4 ranks."""


@dataclass(frozen=True)
class Timing:
    first: float
    median: float
    """Of the tests after the first."""
    total: float
    """Of the whole process."""
    tests: int


def measure(harness: str, workload: str, ranks: int, tests: int, environ: dict[str, str]) -> Timing:
    setup = {"RANKS_BENCHMARK": json.dumps([harness, workload, ranks, tests])}
    command = [sys.executable, str(Path(__file__).with_name("rank_harnesses.py"))]
    started = time.perf_counter()
    done = subprocess.run(command, env=environ | setup, capture_output=True, text=True)
    total = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{harness} failed:\n{done.stderr}")
    first, *rest = (b - a for a, b in itertools.pairwise(json.loads(done.stdout.splitlines()[-1])))
    return Timing(first, statistics.median(rest), total, tests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--peer-tests", type=int, default=4, help=f"how many {PEER} runs")
    arguments = parser.parse_args()
    print(f"{machine()}\n")
    print("| Test | Ranks | Harness | Median | Ratio | First test | A file of 100 |")
    print("|---|---|---|---|---|---|---|")
    with with_bytecode() as environ:
        environ |= {"GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", "lo")}
        for harness in (PEER, OURS):  # Writes the bytecode.
            measure(harness, "DDP + Adam", 1, 2, environ)
        for workload, ranks in itertools.product(TARGETS, arguments.ranks):
            timings = {
                name: measure(
                    name, workload, ranks, arguments.peer_tests if name == PEER else 100, environ
                )
                for name in HARNESSES
            }
            for name, timing in timings.items():
                total = readable(timing.total + (100 - timing.tests) * timing.median)
                cells = [workload, ranks, name, readable(timing.median)]
                cells += [f"{timings[PEER].median / timing.median:.0f}x", readable(timing.first)]
                cells += [total if timing.tests == 100 else f"{total} (extrapolated)"]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
            if ranks <= 4:
                ratio = timings[PEER].median / timings[OURS].median
                label = f"{workload} on {ranks} fresh ranks"
                Claim(label, ratio, at_least=TARGETS[workload], charted=True).record()


if __name__ == "__main__":
    main()
