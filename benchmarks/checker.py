"""The checker of what ranks say: its verdicts on generated programs, its time and its memory.

The programs, and the model that knows which can finish, are those of `test/_ranks/programs.py`.
"""

from __future__ import annotations

import argparse
import collections
import gc
import importlib
import io
import os
import random
import statistics
import sys
import threading
import time
import timeit
import unittest
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path

import torch
import torch.distributed as dist
from common import Claim, machine, readable

from torchtestkit import MultiProcessTestCase, devices, parametrize, timeout, world_sizes
from torchtestkit._devices import collective_calls

sys.path.insert(0, str(Path(__file__).parents[1]))
from test._ranks import programs

FINDINGS = ("Deadlock: ", "Mismatch: ", "Unmatched: ")
WIDTHS = (8, 128)


@devices("cpu")
class Checked(MultiProcessTestCase):
    @timeout(30)
    @world_sizes(2, 3, 4)
    def test_program(self) -> None:
        """In one program of ten, one rank is slow for longer than any proof takes."""
        program = programs.generate(seed := int(os.environ["SEED"]))
        rng = random.Random(seed)
        is_slow = rng.random() < 0.1 and rng.randrange(program.size) == self.rank
        pause = rng.randrange(len(program.steps[self.rank]) or 1) if is_slow else None
        if self.rank == 0:
            print(time.time())
        programs.perform(program, self.rank, pause=pause)

    @timeout(1800)
    @parametrize("width", WIDTHS)
    def test_steps(self, width: int) -> None:
        """Checked and unchecked steps take turns, since the machine's speed drifts in seconds."""
        layers = [torch.nn.Linear(width, width) for _ in range(3)]
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
        optimizer, x = torch.optim.Adam(model.parameters()), torch.ones(32, width)

        def step() -> None:
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()

        def time_some_steps() -> None:
            times = timeit.repeat(step, setup=gc.enable, number=1, repeat=20)
            if self.rank == 0:
                print(statistics.median(times))

        kernels = collective_calls.install()
        for _ in range(int(os.environ["ROUNDS"])):
            kernels._destroy()
            time_some_steps()
            kernels = collective_calls.register_kernels()
            time_some_steps()

    @timeout(1800)
    def test_many(self) -> None:
        """The calls have more shapes than the checker's tables hold, which is their worst case.

        No tensor is empty. gloo exchanges nothing for those, so one rank would run thousands of
        calls ahead, and the checker must keep each call until the others have matched it.
        """
        for number in range(count := int(os.environ["COLLECTIVES"])):
            dist.all_reduce(torch.zeros(1 + number % 5000, dtype=torch.uint8))
            if self.rank == 0 and number + 1 in (count // 5, count):
                print(resident_megabytes())


def run(name: str) -> tuple[str, list[float]]:
    """Returns the text of a test's problems, and the numbers that rank 0 printed."""
    result, output = unittest.TestResult(), io.StringIO()
    with redirect_stdout(output), redirect_stderr(io.StringIO()):
        importlib.import_module("checker").CheckedCPU(name).run(result)
    numbers = [float(line.split()[-1]) for line in output.getvalue().splitlines()]
    return "".join(text for _, text in result.failures + result.errors), numbers


def judge(seed: int) -> tuple[str, str, float, str]:
    """Returns the model's word on a program, the kit's, the seconds that it ran, and the report."""
    program, os.environ["SEED"] = programs.generate(seed), str(seed)
    text, (began,) = run(f"test_program_cpu_ws{program.size}")
    said = (
        "named" if any(word in text for word in FINDINGS) else "unexplained" if text else "passed"
    )
    return programs.fate(program), said, time.time() - began, text


def verdicts(count: int, jobs: int) -> bool:
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        results = list(pool.map(judge, range(count)))
    print("| The model says | The kit | Programs | Median | Slowest |\n|---|---|---|---|---|")
    times = collections.defaultdict(list)
    for fate, said, seconds, _ in results:
        times[fate, said].append(seconds)
    for key, each in sorted(times.items()):
        cells = *key, len(each), readable(statistics.median(each)), readable(max(each))
        print("|", " | ".join(map(str, cells)), "|")
    right = {"finishes": ["passed"], "deadlocks": ["named"], "either": ["passed", "named"]}
    wrong = [(seed, *r) for seed, r in enumerate(results) if r[1] not in right[r[0]]]
    for seed, fate, said, _, text in wrong:
        print(f"\nProgram {seed} {fate}, but was {said}.\n{text}")
    Claim("wrong verdicts on generated programs", len(wrong), at_most=0, unit="").record()
    return not wrong


def step_times(rounds: int) -> None:
    print("\n| DDP step, three layers of width | Unchecked | Checked | Ratio |\n|---|---|---|---|")
    for width in WIDTHS:
        os.environ["ROUNDS"] = str(rounds)
        text, times = run(f"test_steps_width_{width}_cpu")
        assert not text, text
        pairs = list(zip(times[::2], times[1::2], strict=True))
        bare, checked = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(checked / bare for bare, checked in pairs)
        print(f"| {width} | {readable(bare)} | {readable(checked)} | {ratio:.3f}x |", flush=True)
        Claim(f"a checked DDP step at width {width}", ratio, at_most=1.1).record()


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory(count: int) -> None:
    os.environ.update(COLLECTIVES=str(count), ROUNDS="1")
    samples, is_over = [], threading.Event()

    def sample() -> None:
        while not is_over.wait(0.1):
            samples.append(resident_megabytes())

    run("test_steps_width_8_cpu")  # This starts the warm process and the server.
    gc.collect()
    threading.Thread(target=sample).start()
    text, in_a_rank = run("test_many_cpu")
    is_over.set()
    assert not text, text
    print(f"\n| Memory | After {count // 5:,} collectives | After {count:,} |\n|---|---|---|")
    in_the_runner = max(samples[: len(samples) // 5]), max(samples)
    for who, (early, late) in {"A rank": in_a_rank, "The runner": in_the_runner}.items():
        print(f"| {who} | {early:.1f} MB | {late:.1f} MB |")
        label = f"growth of {who.lower()} over {count:,} collectives"
        Claim(label, late - early, at_most=5, unit=" MB").record()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=4, help="a deadlocked program is mostly idle")
    parser.add_argument("--rounds", type=int, default=100, help="of 20 DDP steps each way")
    parser.add_argument("--collectives", type=int, default=100_000)
    arguments = parser.parse_args()
    print(f"{machine()}\n")
    all_right = not arguments.programs or verdicts(arguments.programs, arguments.jobs)
    if arguments.rounds:
        step_times(arguments.rounds)
    if arguments.collectives:
        memory(arguments.collectives)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
