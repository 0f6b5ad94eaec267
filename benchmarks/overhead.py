"""What the kit costs, as ratios to `torch.testing._internal` in the same run.

Each side is measured in a process of its own, because importing `_internal` changes global state.
The sides take turns, and each figure is the median over the rounds.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import json
import statistics
import subprocess
import sys
import time
import timeit
import unittest
from collections.abc import Callable
from typing import Any

from common import Claim, machine, of_rounds, readable, with_bytecode

SIDES = ("_internal", "torchtestkit")
BASE_CLASSES = {
    "_internal": [
        ("torch.testing._internal.common_utils", "TestCase"),
        ("torch.testing._internal.common_device_type", "DeviceTypeTestBase"),
        ("torch.testing._internal.common_distributed", "MultiProcessTestCase"),
    ],
    "torchtestkit": [
        ("torchtestkit", name) for name in ("TestCase", "DeviceTestCase", "MultiProcessTestCase")
    ],
}
TARGETS = {"an empty test": 3, "assertEqual": 4, "importing": 10, "expanding": 1}


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def empty_test(base: Any, count: int = 2000) -> float:
    cls = type("Empty", (base,), {f"test_{n}": lambda self: None for n in range(count)})
    tests = unittest.TestLoader().loadTestsFromTestCase(cls)
    result = unittest.TestResult()
    elapsed = seconds(lambda: tests.run(result))
    assert result.wasSuccessful() and result.testsRun == count and not result.skipped
    return elapsed / count


def assert_equal(base: Any, size: int, scale: float, error: float) -> float:
    import torch

    expected = torch.randn(size, generator=torch.Generator().manual_seed(0)) * scale
    actual = expected * (1 + error)
    assert torch.equal(actual, expected) == (error == 0)
    test, calls = base(), 2000 if size < 1000 else 20
    timings = timeit.repeat(lambda: test.assertEqual(actual, expected), number=calls, repeat=5)
    return statistics.median(timings) / calls


def expansion(side: str, base: Any, count: int) -> float:
    """From the class statement until a loader has the names of all the variants."""
    home = importlib.import_module(BASE_CLASSES[side][0][0])

    def expand() -> None:
        class Wide(base):
            @home.parametrize("a", range(100))
            @home.parametrize("b", range(count // 100))
            def test_it(self, a: int, b: int) -> None:
                pass

        if side == "_internal":
            home.instantiate_parametrized_tests(Wide)
        module: Any = sys.modules[__name__]
        module.Wide = Wide
        assert len(unittest.TestLoader().getTestCaseNames(module.Wide)) == count
        del module.Wide

    return seconds(expand)


def measure(side: str) -> dict[str, float]:
    import torch  # noqa: F401

    def load() -> list[Any]:
        return [getattr(importlib.import_module(home), name) for home, name in BASE_CLASSES[side]]

    importing = seconds(load)
    base = load()[0]
    rows = {
        "an empty test, default guards on": empty_test(base),
        "assertEqual, 16 elements, equal": assert_equal(base, 16, 1, 0),
        "assertEqual, 16 elements, close": assert_equal(base, 16, 1, 5e-7),
        "assertEqual, 1M elements, close": assert_equal(base, 10**6, 1, 5e-7),
        "assertEqual, 1M elements, close by rtol alone": assert_equal(base, 10**6, 1000, 5e-7),
        "importing the three base classes, beyond torch": importing,
        "expanding 10,000 variants": expansion(side, base, 10_000),
        "expanding 100,000 variants": expansion(side, base, 100_000),
    }
    # This comes last because it cannot be undone. The kit then has some 900 more settings to guard.
    for compiler in ("torch._dynamo", "torch._functorch.config", "torch._inductor.config"):
        importlib.import_module(compiler)
    return rows | {"an empty test, with dynamo imported": empty_test(base)}


def measure_apart(side: str, environ: dict[str, str]) -> dict[str, float]:
    command = [sys.executable, __file__, "--side", side]
    return json.loads(
        subprocess.run(command, env=environ, check=True, stdout=subprocess.PIPE).stdout
    )


def compare(rounds: int) -> None:
    results: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    with with_bytecode() as environ:
        for _ in range(rounds + 1):  # The first only writes the bytecode.
            for side in SIDES:
                results[side].append(measure_apart(side, environ))
    print(f"{machine()}, {rounds} rounds\n")
    print("| | `_internal` | torchtestkit | Ratio | Range of the rounds |\n|---|---|---|---|---|")
    for row in results[SIDES[0]][0]:
        times = [[each[row] for each in results[side][1:]] for side in SIDES]
        ratio, cells = of_rounds([theirs / ours for theirs, ours in zip(*times, strict=True)])
        theirs, ours = map(statistics.median, times)
        print(f"| {row} | {readable(theirs)} | {readable(ours)} | {cells} |")
        target = next(least for start, least in TARGETS.items() if row.startswith(start))
        Claim(row, ratio, at_least=target, charted=True).record()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--side", choices=SIDES, help="measure one side, and print JSON")
    arguments = parser.parse_args()
    if arguments.side:
        sys.argv[1:] = []  # `_internal` reads them.
        print(json.dumps(measure(arguments.side)))
    else:
        compare(arguments.rounds)
