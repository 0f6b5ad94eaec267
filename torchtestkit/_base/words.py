"""Puts numbers into words for messages."""

from __future__ import annotations

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Returns text such as `rank 1` or `ranks 0, 2-4`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    plural = len(runs) > 1 or len(runs[0]) > 1
    return f"{noun}{'s' * plural} " + ", ".join("-".join(map(str, run)) for run in runs)
