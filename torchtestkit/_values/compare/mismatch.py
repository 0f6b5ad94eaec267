"""What a comparison found, and the text that a failure shows for it."""

from __future__ import annotations

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass

from .options import Bounds

_SHOWN = 5


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...]
    actual: object
    expected: object

    def __str__(self) -> str:
        place = f"at {list(self.index)}: " if self.index else ""
        return f"{place}actual {self.actual!r}, expected {self.expected!r}"


@dataclass(frozen=True)
class Values:
    """Numbers that are too far apart. The gaps are the largest among the mismatches."""

    count: int
    total: int
    first: Element
    worst: Element
    bounds: Bounds
    atol_needed: float
    rtol_needed: float
    nan_pairs: int

    def lines(self) -> list[str]:
        atol, rtol = self.bounds
        limits = f"(atol={atol:g}, rtol={rtol:g})"
        if not self.first.index:
            lines = [f"{self.first} {limits}"]
        else:
            share = f"{100 * self.count / self.total:.3g}%"
            lines = [f"{self.count:,} of {self.total:,} elements differ, {share} {limits}"]
            lines.append(f"first {self.first}")
            if self.worst.index != self.first.index:
                lines.append(f"worst {self.worst}")
        return [*lines, self._remedy()]

    def _remedy(self) -> str:
        if self.nan_pairs == self.count:
            return "NaN equals NaN only with equal_nan=True"
        if not math.isfinite(self.atol_needed):
            return "no tolerance would pass: a NaN or an infinity is among the differences"
        atol, rtol = self.bounds
        remedy = f"would pass with atol={_round_up(self.atol_needed)}, rtol={rtol:g}"
        if self.rtol_needed < 1:
            remedy += f" or with atol={atol:g}, rtol={_round_up(self.rtol_needed)}"
        return remedy


@dataclass(frozen=True)
class Mismatch:
    path: str
    """From the top of the structure: `['layers'][0].weight`."""
    finding: str | Values


def differ(path: str, what: str, actual: object, expected: object) -> Mismatch:
    return Mismatch(path, f"{what} differ: actual {actual}, expected {expected}")


def render(found: Sequence[Mismatch]) -> str:
    blocks = []
    for mismatch in found[:_SHOWN]:
        finding = mismatch.finding
        text = finding if isinstance(finding, str) else "\n  ".join(finding.lines())
        blocks.append(f"in {mismatch.path}: {text}" if mismatch.path else text)
    if len(found) > _SHOWN:
        blocks.append(f"and {len(found) - _SHOWN:,} more differences")
    return "\n".join(blocks)


def _round_up(value: float) -> str:
    """Two digits, rounded so that the number as printed does pass."""
    context = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)
    return f"{float(context.create_decimal(repr(value))):g}"
