"""Measures the error of one tensor against another, piece by piece and in double precision."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch

from .._values.compare.mismatch import Element
from .._values.pieces import aligned, pieces
from .numbers import widened


@dataclass
class Deviation:
    """How far a tensor is from the expected one."""

    total: int
    not_finite: int = 0
    """How many elements are NaN, or infinite on one side alone. The rest then means nothing."""
    first_not_finite: Element | None = None
    largest: float = 0.0
    worst: Element | None = None
    has_finite: bool = False
    """Whether the expected tensor has a finite element."""
    signal: list[float] = field(default_factory=list)
    """For each piece of the expected tensor that is not all zero, log10 of its norm."""
    noise: list[float] = field(default_factory=list)
    """The same for the error."""

    @property
    def decibels(self) -> float:
        """The ratio of the signal's norm to the error's."""
        return 20 * (_log_total(self.signal) - _log_total(self.noise)) if self.noise else math.inf


def deviation_of(actual: torch.Tensor, expected: torch.Tensor) -> Deviation:
    """Measures two tensors of one shape. An infinity in both, as under a mask, is no error."""
    both = aligned(actual, expected)
    found = Deviation(math.prod(both.shape))
    found.has_finite = both.tensors[1].numel() < found.total  # Zeros that are not stored.
    for offset, pair in pieces(*both.tensors) if both.tensors[1].numel() else ():
        a, e = (widened(piece).flatten() for piece in pair)

        def element(
            place: int, a: torch.Tensor = a, e: torch.Tensor = e, at: int = offset
        ) -> Element:
            return Element(both.index(at + place), a[place].item(), e[place].item())

        is_finite, differs = e.isfinite(), a != e
        if count := int((bad := ~(a.isfinite() & is_finite) & differs).sum()):
            found.first_not_finite = found.first_not_finite or element(int(bad.nonzero()[0]))
            found.not_finite += count
            continue
        found.has_finite = found.has_finite or bool(is_finite.any())
        error = torch.where(differs, (a - e).abs(), 0)
        if (largest := float(error.max())) > found.largest:
            found.largest, found.worst = largest, element(int(error.argmax()))
        found.signal += _log_norm(torch.where(is_finite, e.abs(), 0))
        found.noise += _log_norm(error)
    return found


def _log_norm(magnitudes: torch.Tensor) -> list[float]:
    """Returns nothing for zeros. It scales first, since squares may overflow even in float64."""
    peak = float(magnitudes.max())
    if peak in (0, math.inf):
        return [math.inf] if peak else []
    return [math.log10(peak) + math.log10(torch.linalg.vector_norm(magnitudes / peak))]


def _log_total(logs: list[float]) -> float:
    """Turns the logarithms of the pieces' norms into that of the whole."""
    peak = max(logs, default=-math.inf)
    if not math.isfinite(peak):
        return peak
    return peak + math.log10(sum(10 ** (2 * (log - peak)) for log in logs)) / 2
