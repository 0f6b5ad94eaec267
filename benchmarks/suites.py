"""What a module's suite costs: the time for a small module, and time and memory for a large one.

The peer is one training step of the same module with Adam. A process's peak memory only ever rises,
so each side has a process of its own.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
import unittest

import torch
from common import Claim, machine, readable
from memory import peak_megabytes
from torch import nn

from torchtestkit import ModuleTestCase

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
            started, result = time.process_time(), unittest.TestResult()
            Suite(f"{name}_cpu").run(result)
            seconds[name] = time.process_time() - started
            if not result.wasSuccessful() or result.skipped:
                raise SystemExit(f"{name}: {result.failures + result.errors + result.skipped}")
            print(f"{name}: {seconds[name]:.1f} s, {peak_megabytes():,.0f} MB", file=sys.stderr)
    return seconds


def measure(side: str, size: str) -> dict[str, object]:
    """Returns the CPU seconds of each part, and how far the peak has risen, on one thread."""
    torch.set_num_threads(1)
    before = peak_megabytes()
    seconds = whole_suite(size) if side == "suite" else one_step(size)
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, help="measure one size alone")
    parser.add_argument(
        "--side", choices=("step", "suite"), help="measure one side, and print JSON"
    )
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, arguments.size)))
    else:
        compare([arguments.size] if arguments.size else list(SIZES))
