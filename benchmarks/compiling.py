"""What a compiled variant costs over a bare `torch.compile`, and what a warm cache saves."""

from __future__ import annotations

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import Claim, machine, of_rounds, readable, with_bytecode

import torchtestkit
from torchtestkit import _settings

EXAMPLES = Path(__file__).parent.parent / "examples"


class Workload:
    def setUp(self) -> None:
        torch.manual_seed(0)
        self.layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.tokens = torch.randn(2, 10, 32)
        self.expected = self.layer(self.tokens)


class Bare(Workload, unittest.TestCase):
    """The same two calls compiled by hand, with the reset that keeps tests apart."""

    def test_layer(self) -> None:
        backend = _settings.current().compile_backend
        output = torch.compile(self.layer, backend=backend)(self.tokens)
        torch.compile(lambda x: x.sum(), backend=backend)(output).backward()
        torch.testing.assert_close(output, self.expected)
        torch.compiler.reset()


class Kit(Workload, torchtestkit.TestCase):
    @torchtestkit.always_compile
    def test_layer(self) -> None:
        output = self.layer(self.tokens)
        output.sum().backward()
        self.assertEqual(output, self.expected)


def seconds(make: Callable[[], unittest.TestCase]) -> float:
    gc.collect()
    result, started = unittest.TestResult(), time.perf_counter()
    make().run(result)
    elapsed = time.perf_counter() - started
    assert result.wasSuccessful() and not result.skipped, result.errors + result.failures
    return elapsed


def at_depth(frames: int, work: Callable[[], float]) -> float:
    """CPython maps and unmaps memory for every call that crosses the end of a stack chunk.

    Whether the compiler's hot calls do depends on the depth that it starts from, so each round
    takes another.
    """
    return at_depth(frames - 1, work) if frames else work()


def overhead(rounds: int) -> None:
    print("| Backend | Bare `torch.compile` | Compiled variant | Ratio | Range of the rounds |")
    print("|---|---|---|---|---|")
    sides = (lambda: Bare("test_layer"), lambda: Kit("test_layer_compiled"))
    for label, backend, cached in [
        ("`eager`", "eager", True),
        ("`aot_eager`", "aot_eager", True),
        ("`inductor`, graph caches off", "inductor", False),
        ("`inductor`, warm caches", "inductor", True),
    ]:
        with (
            _settings.changed(compile_backend=backend),
            torch._inductor.config.patch(fx_graph_cache=cached),
            torch._functorch.config.patch(enable_autograd_cache=cached),
        ):
            timings = [
                [at_depth(11 * n, partial(seconds, side)) for side in sides]
                for n in range(rounds + 1)
            ][1:]
        bare, kit = map(statistics.median, zip(*timings, strict=True))
        ratio, cells = of_rounds([ours / theirs for theirs, ours in timings])
        print(f"| {label} | {readable(bare)} | {readable(kit)} | {cells} |", flush=True)
        Claim(f"a compiled variant over a bare compile: {label}", ratio, at_most=1.1).record()


def cache(selections: list[str]) -> None:
    def run(environ: dict[str, str], *arguments: str) -> float:
        started = time.perf_counter()
        command = [sys.executable, "-m", "unittest", *arguments]
        subprocess.run(command, cwd=EXAMPLES, env=environ, check=True, capture_output=True)
        return time.perf_counter() - started

    print("\n| Examples | Cold | Warm | Ratio |\n|---|---|---|---|")
    with with_bytecode() as environ:
        for name in selections:
            arguments = [] if name == "all" else [name]
            # Writes the bytecode.
            run(environ | {"TORCHTESTKIT_COMPILE_BACKEND": "aot_eager"}, *arguments)
            with tempfile.TemporaryDirectory() as folder:
                # TMPDIR too: inductor keeps its precompiled headers there whatever the setting.
                empty = environ | {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache", "TMPDIR": folder}
                cold, warm = run(empty, *arguments), run(empty, *arguments)
            print(f"| {name} | {readable(cold)} | {readable(warm)} | {cold / warm:.1f}x |")
            Claim(f"a cold run of the examples over a warm one: {name}", cold / warm, 3).record()


if __name__ == "__main__":
    import torch._functorch.config
    import torch._inductor.config

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", choices=["overhead", "cache"])
    parser.add_argument("--examples", nargs="+", default=["all", "test_attention"])
    arguments = parser.parse_args()
    print(f"{machine()}, {arguments.rounds} rounds\n")
    if arguments.only != "cache":
        overhead(arguments.rounds)
    if arguments.only != "overhead":
        cache(arguments.examples)
