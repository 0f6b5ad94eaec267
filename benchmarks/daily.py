"""The daily loop: from a save to the verdict beside a cold run, and `run -j 2` beside its peers."""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import Claim, machine, readable, with_bytecode

MODEL = """
import torch
from torchtestkit import TestCase

class Tests(TestCase):
    def test_step(self):
        layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        optimizer = torch.optim.AdamW(layer.parameters())
        layer(torch.randn(2, 4, 16)).square().mean().backward()
        optimizer.step()
        self.assertTrue(layer.linear1.weight.isfinite().all())
"""
RANKS = """
import torch
from torchtestkit import MultiProcessTestCase

class Tests(MultiProcessTestCase):
    def test_step(self, device):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device))
        model(self.make_tensor(2, 4, per_rank=True)).sum().backward()
        self.assertEqualAcrossRanks(model.module.weight.grad)
"""
BUSY = """
class Busy{n}(TestCase):
    def test_it(self):
        self.assertGreater(sum(n * n for n in range(40_000_000)), 0)
"""
BARE = """
import multiprocessing, sys, torch
with multiprocessing.get_context("fork").Pool(int(sys.argv[1])) as pool:
    pool.map(eval, ["sum(n * n for n in range(40_000_000))"] * {classes}, chunksize=1)
"""
"""The same loops with no runner at all, which show what a second core gives on this machine."""
WATCHED = {
    "a model's test, under unittest": (MODEL, "unittest"),
    "a model's test, under pytest": (MODEL, "pytest"),
    "a DDP test on two ranks": (RANKS, "unittest"),
}
KIT = ("torchtestkit",)
RUNNERS = {
    "run": (*KIT, "run"),
    "run -j 2": (*KIT, "run", "-j", "2"),
    "pytest -n 2": ("pytest", "-n", "2"),
    "two bare processes": ("bare", "2"),
    "one bare process": ("bare", "1"),
}
RATIOS = [
    ("run -j 2", "run", 1.7),
    ("run -j 2", "pytest -n 2", 1.0),
    ("two bare processes", "one bare process", None),
]


@contextmanager
def project(source: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(source)
        yield Path(folder)


def timed(folder: Path, environ: dict[str, str], *arguments: str) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", *arguments]
    subprocess.run(command, cwd=folder, env=environ, capture_output=True, check=True)
    return time.perf_counter() - began


def footprint(pid: int) -> tuple[int, int]:
    """Returns the kilobytes and descriptors of a process and its children."""
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    pids = [pid, *(int(child) for task in tasks for child in task.read_text().split())]
    pages = sum(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in pids)
    return pages * 4, sum(len(os.listdir(f"/proc/{each}/fd")) for each in pids)


def watched(
    folder: Path, environ: dict[str, str], runner: str, saves: int
) -> tuple[list[float], list[tuple[int, int]]]:
    """Returns the time from each save to its verdict, and the footprint after each."""
    command = [sys.executable, "-m", *KIT, "watch", *[runner] * (runner == "pytest")]
    file, times, footprints = folder / "test_it.py", [], []
    source = file.read_text()
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as watch:
        try:
            for number in range(-2, saves):  # The first rounds teach it what to hold.
                began = time.perf_counter()
                if number > -2:
                    file.write_text(f"{source}# {number}\n")
                line = next(line for line in watch.stdout if "Waiting for a save" in line)
                if not line.startswith("Passed"):
                    sys.exit(f"A round failed: {line}")
                if number >= 0:
                    times.append(time.perf_counter() - began)
                time.sleep(4 if number < 0 else 0.1)
                footprints.append(footprint(watch.pid))
        finally:
            watch.send_signal(signal.SIGINT)
    return times, footprints[2:]


def compare_runners(folder: Path, environ: dict[str, str], rounds: int) -> None:
    """The runners take turns, since a shared machine's speed drifts from minute to minute."""
    times = [
        {name: timed(folder, environ, *command) for name, command in RUNNERS.items()}
        for _ in range(rounds)
    ]
    medians = {name: readable(statistics.median(t[name] for t in times)) for name in RUNNERS}
    for ours, peer, target in RATIOS:
        ratios = sorted(each[peer] / each[ours] for each in times)
        ratio = statistics.median(ratios)
        print(
            f"{ours}: {medians[ours]}; {peer}: {medians[peer]}; "
            f"{ratio:.2f}x, from {ratios[0]:.2f}x to {ratios[-1]:.2f}x"
        )
        if target:
            Claim(f"{ours}, beside {peer}", ratio, at_least=target).record()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--saves", type=int, default=200, help="of the first test; a tenth of others"
    )
    parser.add_argument("--classes", type=int, default=12, help="of CPU-bound tests")
    parser.add_argument("--rounds", type=int, default=3, help="of the CPU-bound tests")
    arguments = parser.parse_args()
    print(f"{machine()}\n\n| Test | Cold | From a save | Ratio |\n|---|---|---|---|")
    with with_bytecode() as environ:
        environ, grown = environ | {"TORCHTESTKIT_DEVICES": "cpu"}, ""
        for name, (source, runner) in WATCHED.items():
            with project(source) as folder:
                cold = min(timed(folder, environ, runner) for _ in range(3))
                saves = max(arguments.saves // (10 if grown else 1), 2)
                times, sizes = watched(folder, environ, runner, saves)
            warm = statistics.median(times)
            print(
                f"| {name} | {readable(cold)} | {readable(warm)} | {cold / warm:.1f}x |", flush=True
            )
            Claim(f"watch, {name}", cold / warm, at_least=10).record()
            (kilobytes, descriptors), last = sizes[0], sizes[-1]
            grown = grown or (
                f"Over {saves} rounds: {last[0] - kilobytes:+,} kB of {kilobytes:,}, "
                f"and {last[1] - descriptors:+} descriptors."
            )
        print(f"\n{grown}\n")
        classes = "".join(BUSY.format(n=n) for n in range(arguments.classes))
        with project(f"from torchtestkit import TestCase\n{classes}") as folder:
            (folder / "bare.py").write_text(BARE.format(classes=arguments.classes))
            compare_runners(folder, environ, arguments.rounds)


if __name__ == "__main__":
    main()
