"""Seconds for a whole file of tests on two ranks, start-up included, beside the least it can take.

Each round runs every file once, in a new folder, so that no run has notes from an earlier one.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import Claim, machine, readable, with_bytecode

PLAIN = """
import torch
from torchtestkit import TestCase

class Tests(TestCase):
    def body(self):
        assert torch.ones(4).tolist() == [1] * 4
"""
ON_RANKS = """
import torch
import torch.distributed as dist
from torchtestkit import MultiProcessTestCase, devices

@devices("cpu")
class Tests(MultiProcessTestCase):
    def body(self):
        dist.all_reduce(x := torch.ones(4))
        assert x.tolist() == [2] * 4
"""
UNCLEAN = ON_RANKS.replace("from torchtestkit", "torch.manual_seed(0)\nfrom torchtestkit")
BARE_FORK = """
import os, tempfile, unittest
import torch
import torch.distributed as dist

torch.set_num_threads(1)
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

class Tests(unittest.TestCase):
    def body(self):
        with tempfile.TemporaryDirectory() as folder:
            pids = [os.fork() or self.rank(f"{folder}/store", rank) for rank in range(2)]
            assert not any([os.waitpid(pid, 0)[1] for pid in pids])

    def rank(self, file, rank):
        try:
            dist.init_process_group("gloo", store=dist.FileStore(file, 2), rank=rank, world_size=2)
            dist.all_reduce(x := torch.ones(4))
            assert x.tolist() == [2] * 4
            dist.barrier()
            os._exit(0)
        finally:
            os._exit(1)
"""
TIMED = """
    def run(self, result=None):
        import os, time
        began = time.perf_counter()
        super().run(result)
        if "RANK" not in os.environ:  # A rank calls `run` too, and sees only its own part.
            print("took", time.perf_counter() - began, flush=True)
"""
FILES = {
    "one plain test": (PLAIN, 1, "unittest"),
    "one test on ranks": (ON_RANKS, 1, "unittest"),
    "the same, with a call before the kit's import": (UNCLEAN, 1, "unittest"),
    "one plain test, under pytest": (PLAIN, 1, "pytest"),
    "one test on ranks, under pytest": (ON_RANKS, 1, "pytest"),
    "100 bare forks": (BARE_FORK + TIMED, 100, "unittest"),
    "100 tests on ranks": (ON_RANKS + TIMED, 100, "unittest"),
}
RATIOS = [
    ("one test on ranks", "one plain test", 1.4),
    ("the same, with a call before the kit's import", "one plain test", None),
    ("one test on ranks, under pytest", "one plain test, under pytest", 1.4),
    ("100 tests on ranks", "100 bare forks", 1.3),
    ("the median test on ranks", "the median bare fork", 1.15),
]


def run(source: str, tests: int, runner: str, environ: dict[str, str]) -> tuple[float, list[float]]:
    """Returns the time of the whole process, and of each test that printed its own."""
    methods = "".join(f"    def test_{n}(self): self.body()\n" for n in range(tests))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(source + methods)
        began = time.perf_counter()
        command = [sys.executable, "-m", runner, "test_it.py"]
        done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
        seconds = time.perf_counter() - began
    if done.returncode or not re.search(
        f"Ran {tests} test|{tests} passed", done.stderr + done.stdout
    ):
        sys.exit(f"A file failed:\n{done.stdout}{done.stderr}")
    return seconds, list(map(float, re.findall(r"(?m)^took (\S+)", done.stdout)))


def one_round(environ: dict[str, str]) -> dict[str, float]:
    results = {name: run(*file, environ) for name, file in FILES.items()}
    return {name: seconds for name, (seconds, _) in results.items()} | {
        "the median bare fork": statistics.median(results["100 bare forks"][1]),
        "the median test on ranks": statistics.median(results["100 tests on ranks"][1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with with_bytecode() as environ:
        run(ON_RANKS, 1, "pytest", environ)  # Writes the bytecode.
        rounds = [one_round(environ) for _ in range(arguments.rounds)]
    print(f"{machine()}\n\n| File | Time | Beside | Time | Ratio | Target |\n{'|---' * 6}|")
    for ours, peer, target in RATIOS:
        times = [readable(statistics.median(r[name] for r in rounds)) for name in (ours, peer)]
        ratio = statistics.median(r[ours] / r[peer] for r in rounds)
        cells = ours, times[0], peer, times[1], f"{ratio:.2f}x", f"{target}x" if target else ""
        print("|", " | ".join(cells), "|")
        if target:
            Claim(f"{ours}, beside {peer}", ratio, at_most=target).record()


if __name__ == "__main__":
    main()
