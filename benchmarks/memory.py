"""The peak memory of a failing `assertEqual`, as a ratio to `torch.testing.assert_close`.

A process's peak only ever rises, so each figure comes from a process of its own. It is how far the
peak rises during the comparison, beyond the two tensors themselves.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time

from common import Claim, machine, readable

SIDES = ("assert_close", "assertEqual")
CASES = [
    (95, "float16", "one element"),
    (95, "float32", "every element, transposed"),
    (95, "int8", "every element"),
    (950, "float16", "one element"),
]
"""The megabytes of one tensor, its dtype, and what differs."""


def peak_megabytes() -> float:
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2 ** (20 if sys.platform == "darwin" else 10)


def measure(side: str, megabytes: int, dtype_name: str, difference: str) -> tuple[float, float]:
    """Returns the megabytes and the CPU seconds that one failure takes, on one thread."""
    import torch

    from torchtestkit import TestCase

    torch.set_num_threads(1)
    dtype = getattr(torch, dtype_name)
    actual, expected = torch.ones(2, megabytes * 2**10 // dtype.itemsize, 2**10, dtype=dtype)
    if "transposed" in difference:
        actual, expected = actual.t(), expected.t()
    (actual if "every" in difference else actual[-1, -1]).add_(1)
    compare = TestCase().assertEqual if side == "assertEqual" else torch.testing.assert_close
    before, started = peak_megabytes(), time.process_time()
    try:
        compare(actual, expected)
    except AssertionError:
        return peak_megabytes() - before, time.process_time() - started
    raise SystemExit(f"{side} passed on tensors that differ")


def measure_apart(side: str, case: int) -> list[float]:
    command = [sys.executable, __file__, "--side", side, "--case", str(case)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare() -> None:
    print(f"{machine()}\n")
    print("| Each tensor | What differs | `assert_close` | `assertEqual` | Ratio of memory |")
    print("|---|---|---|---|---|")
    for case, (size, dtype, difference) in enumerate(CASES):
        theirs, ours = (measure_apart(side, case) for side in SIDES)
        cells = [f"{peak:,.0f} MB, {readable(seconds)}" for peak, seconds in (theirs, ours)]
        ratio = ours[0] / theirs[0]
        print(f"| {size} MB of {dtype} | {difference} | {' | '.join(cells)} | {ratio:.2g}x |")
        label = f"memory of a failing assertEqual on {size} MB of {dtype}"
        Claim(f"{label}, over assert_close's", ratio, at_most=1).record()
        Claim(f"{label}, over one tensor's", ours[0] / size, at_most=1).record()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", choices=SIDES, help="measure one side, and print JSON")
    parser.add_argument("--case", type=int, default=0, help="the index of the case for --side")
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, *CASES[arguments.case])))
    else:
        compare()
