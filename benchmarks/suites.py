"""What the suites cost in time and memory: for a small module, a large one, and some operators.

A module's peer is one training step with Adam. A process's peak memory only ever rises, so each
side has a process of its own.
"""

from __future__ import annotations

import argparse
import json
import mmap
import subprocess
import sys
import time
import unittest
from pathlib import Path

import torch
import torch.nn.functional as F
from common import Claim, machine, readable
from memory import peak_megabytes
from torch import nn

from torchtestkit import KernelTestCase, ModuleTestCase, OperatorTestCase

COMPILING = ("same_when_compiled", "stop_recompiling", "same_when_exported")
SIZES = {"small": (100, 32, 1), "large": (50_000, 768, 9)}
"""The vocabulary, the width and the number of layers."""


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
                for _ in range(depth)
            )
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.layers(self.embed(ids)) @ self.embed.weight.T


def one_step(size: str) -> dict[str, float]:
    started = time.process_time()
    model = LanguageModel(*SIZES[size])
    model(torch.randint(100, (2, 16))).square().mean().backward()
    torch.optim.Adam(model.parameters()).step()
    return {"step": time.process_time() - started}


def whole_suite(size: str) -> dict[str, float]:
    class Suite(ModuleTestCase):
        def make_module(self):
            return LanguageModel(*SIZES[size])

        def samples(self, device, dtype):
            yield (torch.randint(100, (2, 16), device=device),)

    seconds = {}
    for name in (name for name in vars(ModuleTestCase) if name.startswith("test_")):
        if size == "large" or not name.endswith(COMPILING):
            seconds[name] = timed(Suite(f"{name}_cpu"))
            print(f"{name}: {seconds[name]:.1f} s, {peak_megabytes():,.0f} MB", file=sys.stderr)
    return seconds


def kernel_suite() -> dict[str, float]:
    """Returns the CPU seconds of the operator suite's tests and of the added ones, for a matmul."""

    @torch.library.custom_op("benchmark::matmul", mutates_args=())
    def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b

    matmul.register_fake(lambda a, b: a.new_empty(a.size(0), b.size(1)))
    matmul.register_autograd(
        lambda ctx, g: (matmul(g, ctx.saved_tensors[1].T), matmul(ctx.saved_tensors[0].T, g)),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )

    class Suite(KernelTestCase):
        op, reference = matmul, torch.mm

        def samples(self, device, dtype):
            yield self.make_tensor(4, 16), self.make_tensor(16, 8)
            yield self.make_tensor(16, 16), self.make_tensor(16, 16)

    for name in ("test_gradients_cpu", "test_opcheck_cpu"):  # These import much of torch.
        timed(Suite(name))
    seconds = {"old": 0.0, "added": 0.0}
    for side, base in (("old", OperatorTestCase), ("added", KernelTestCase)):
        for name in vars(base):
            if name.startswith("test_") and not name.endswith(COMPILING):
                seconds[side] += timed(Suite(f"{name}_cpu"))
    return seconds


@torch.library.custom_op("benchmark::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(lambda x: x * 2)
twice.register_autograd(lambda ctx, gradient: twice(gradient))

OPERATORS = {
    "silu": (F.silu, lambda x: x * x.sigmoid()),
    "registered": (twice, lambda x: x + x),
    "sum": (torch.sum, torch.sum),
}
"""Each operator and its reference."""
SAMPLE_MEGABYTES = 32  # From this size up, glibc gives each freed tensor back to the system.


def resident_megabytes() -> float:
    """Returns the memory in use now. Where only the peak is known, it returns that."""
    if not (status := Path("/proc/self/statm")).exists():
        return peak_megabytes()
    return int(status.read_text().split()[1]) * mmap.PAGESIZE / 2**20


def operator_suite(name: str) -> dict[str, float]:
    """Returns the peak's rise after each test, over the sample's size. The sample counts too."""
    function, definition = OPERATORS[name]

    class Suite(OperatorTestCase):
        op, reference, rows = staticmethod(function), staticmethod(definition), 4

        def samples(self, device, dtype):
            yield (self.make_tensor(self.rows, 1024),)

    tests = [f"{name}_cpu" for name in vars(OperatorTestCase) if name.startswith("test_")]
    for test in tests:  # A first round on a small sample imports the compiler.
        timed(Suite(test))
    Suite.rows, before, ratios = SAMPLE_MEGABYTES * 256, resident_megabytes(), {}
    for test in tests:
        seconds = timed(Suite(test))
        ratios[test] = (peak_megabytes() - before) / SAMPLE_MEGABYTES
        print(f"{name}, {test}: {seconds:.1f} s, {ratios[test]:.2f}x", file=sys.stderr)
    return ratios


def timed(test: unittest.TestCase) -> float:
    started, result = time.process_time(), unittest.TestResult()
    test.run(result)
    if not result.wasSuccessful():
        raise SystemExit(f"{test}: {result.failures + result.errors}")
    return time.process_time() - started


def measure(side: str, size: str) -> dict[str, object]:
    """Returns the CPU seconds of each part, and how far the peak has risen, on one thread."""
    torch.set_num_threads(1)
    if side in OPERATORS:
        return {"seconds": {}, "megabytes": max(operator_suite(side).values()) * SAMPLE_MEGABYTES}
    before = peak_megabytes()
    sides = {"step": one_step, "suite": whole_suite, "kernel": lambda _: kernel_suite()}
    seconds = sides[side](size)
    return {"seconds": seconds, "megabytes": peak_megabytes() - before}


def measure_apart(side: str, size: str) -> tuple[dict[str, float], float]:
    command = [sys.executable, __file__, "--side", side, "--size", size]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return found["seconds"], found["megabytes"]


def compare(sizes: list[str]) -> None:
    print(f"{machine()}\n")
    print("| Parameters | One step | The suite | Its longest check | Memory over its size |")
    print("|---|---|---|---|---|")
    for size in sizes:
        with torch.device("meta"):
            count = sum(x.numel() for x in LanguageModel(*SIZES[size]).parameters())
        (step, by_step), (checks, by_suite) = (measure_apart(x, size) for x in ("step", "suite"))
        total, longest, own = sum(checks.values()), max(checks, key=checks.get), count * 4 / 2**20
        cells = [
            f"{count:,}",
            readable(step["step"]),
            f"{readable(total)}, {total / step['step']:.2g}x",
        ]
        cells.append(f"`{longest}`, {readable(checks[longest])}")
        if size == "small":
            cells.append("")
            Claim("a small module's suite, compiling aside", total, at_most=5, unit=" s").record()
        else:
            cells.append(f"{by_suite / own:.2g}x; one step takes {by_step / own:.2g}x")
            Claim(
                "a large module's suite: memory over its size", by_suite / own, at_most=5
            ).record()
            Claim(
                "a large module's longest check", checks[longest], at_most=120, unit=" s"
            ).record()
        print(f"| {' | '.join(cells)} |")
    old, added = measure_apart("kernel", "small")[0].values()
    print(f"\nA kernel's added tests: {readable(added)}, {added / old:.2g}x the operator suite's.")
    Claim("a kernel's added tests, over the operator suite's", added / old, at_most=3).record()
    print("\n| Operator | The suite's memory over the sample's size |\n|---|---|")
    for name in OPERATORS:
        ratio = measure_apart(name, "large")[1] / SAMPLE_MEGABYTES
        print(f"| {name} | {ratio:.2g}x |")
        Claim(f"{name}: the operator suite's memory over the sample's", ratio, at_most=8).record()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, help="measure one size alone")
    parser.add_argument(
        "--side",
        choices=("step", "suite", "kernel", *OPERATORS),
        help="measure one side, and print JSON",
    )
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, arguments.size)))
    else:
        compare([arguments.size] if arguments.size else list(SIZES))
