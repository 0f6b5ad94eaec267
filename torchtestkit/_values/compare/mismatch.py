"""What a comparison found, and the text that a failure shows for it."""

from __future__ import annotations

import decimal
import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..outlines import outline
from .options import Bounds

_SHOWN = 5


@dataclass(frozen=True)
class Element:
    """One number on each side, and its index in the tensors."""

    index: tuple[int, ...]
    actual: object
    expected: object

    def __str__(self) -> str:
        place = f"at {list(self.index)}: " if self.index else ""
        return f"{place}actual {self.actual!r}, expected {self.expected!r}"


@dataclass(frozen=True)
class Values:
    """The numbers of one tensor that are too far apart, and the tolerances that would pass."""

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
    """One difference between two values."""

    path: str
    """Where it is, from the top of the value: `['layers'][0].weight`."""
    finding: str | Values
    advice: str | None = None
    """What to write instead, if this pair would differ whatever it held."""


def differ(path: str, what: str, actual: object, expected: object) -> Mismatch:
    return Mismatch(path, f"{what} differ: actual {actual}, expected {expected}")


def unseen(path: str, advice: str) -> Mismatch:
    """Describes a pair that could not be seen into. It is not known to be equal, or to differ."""
    return Mismatch(path, advice, advice)


class _Brief(reprlib.Repr):
    def repr_instance(self, x: Any, level: int) -> str:
        # torch's own repr may first convert all of a large tensor.
        if issubclass(type(x), torch.Tensor) and x.numel() > 1000:
            return outline(x)
        return super().repr_instance(x, level)


def brief(value: object, width: int = 30) -> str:
    """Returns a short repr, in which no one object takes more than `width` characters."""
    writer = _Brief()
    writer.maxother = width
    return writer.repr(value)


def render(found: Sequence[Mismatch]) -> str:
    """Returns the text of a failure: the first few mismatches, and a count of the rest."""
    blocks = []
    for mismatch in found[:_SHOWN]:
        finding = mismatch.finding
        text = finding if isinstance(finding, str) else "\n  ".join(finding.lines())
        blocks.append(f"in {mismatch.path}: {text}" if mismatch.path else text)
    if len(found) > _SHOWN:
        blocks.append(f"and {len(found) - _SHOWN:,} more differences")
    return "\n".join(blocks)


def _round_up(value: float) -> str:
    """Keeps two digits, and rounds up so that the tolerance as printed does pass."""
    context = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)
    return f"{float(context.create_decimal(repr(value))):g}"
