"""Makes sure that a result is right at the scale of its reference, however small that is.

A tolerance that is wider than the right values would let zeros pass. So a tensor that is within the
usual tolerance must also be within a twentieth of the reference's largest magnitude, give or take
rounding, and never half of it away.

A right operator can lose a tiny value altogether, as `1 + erf(x)` does for a very negative `x`. An
error that such rounding explains is only a doubt, and another sample can settle it. If none does,
the test fails, unless the sample is saturated or the reference loses the value in that dtype too.
Then nothing can tell the operator from a constant, and the test is skipped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..._numerics.numbers import is_constant, largest, largest_gap, widened
from ..._values.compare import Options
from ..._values.compare.mismatch import Element, Mismatch
from ..._values.compare.options import is_inexact
from ..._values.pieces import index_of
from .rounding import Rounding

SHARE = 1 / 20
_FLOAT_NOISE = 1e-14  # A Python float below this may be all that rounding left of a zero.


class Doubt(NamedTuple):
    """An error that rounding may explain."""

    label: str
    """The sample on which it arose."""
    mismatch: Mismatch
    is_beyond_the_dtype: bool
    """Whether a right operator is likely to make it too."""


@dataclass
class Doubts:
    """What the samples of one test have shown so far, by the path of each result."""

    raised: dict[str, list[Doubt]] = field(default_factory=lambda: defaultdict(list))
    """For each path, the errors that rounding may explain."""
    passed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each path, the labels of the samples on which zeros would have failed."""

    def unsettled(self) -> list[Doubt]:
        """Returns the doubts that no other sample has settled, with those that fail first."""
        found = [
            doubt
            for path, doubts in self.raised.items()
            if not self.passed[path] - {doubt.label for doubt in doubts}
            for doubt in doubts
        ]
        return sorted(found, key=lambda doubt: doubt.is_beyond_the_dtype)


@dataclass(frozen=True)
class ScaleCheck:
    """The check for one sample."""

    options: Options
    doubts: Doubts
    label: str

    def mismatches(
        self, path: str, actual: Any, expected: Any, rounding: Callable[[], Rounding], name: str
    ) -> list[Mismatch]:
        """Checks one result, which failures call `name`. `rounding` is costly to call."""
        has_own_atol = self.options.override is not None and self.options.override[0] is not None
        actual, expected = _as_tensor(actual), _as_tensor(expected)
        if has_own_atol or actual is None or expected is None or actual.shape != expected.shape:
            return []
        info = torch.finfo(actual.dtype)
        peak, step = largest(expected), info.tiny * info.eps
        if peak <= step / 2:  # Zeros are the nearest values that the dtype has.
            return []
        is_flat = is_constant(actual)
        # Right values may all lie close together, and a constant must not pass for them.
        follows_spread = is_flat and not rounding().across_jumps
        if not follows_spread and largest_gap(actual, expected) <= SHARE * peak:
            self.doubts.passed[path].add(self.label)
            return []
        a, e = widened(actual), widened(expected)
        gap = torch.where(a.isfinite() & e.isfinite(), (a - e).abs(), 0)
        by_rtol = self.options.bounds(actual.dtype)[1] * e.abs().nan_to_num(0, 0, 0)
        allowed = (by_rtol + SHARE * peak).clamp(min=0.75 * step)
        if follows_spread:
            spread = largest(e - e.flatten()[0])
            allowed = allowed.minimum(by_rtol + spread / 4 + 16 * (info.eps * peak + step))
        if (gap <= allowed).all():
            self.doubts.passed[path].add(self.label)
            return []
        known = rounding()
        if known.is_noise(path) if known.covers(path) else peak < _FLOAT_NOISE:
            return []
        allowed = allowed.maximum((allowed + known.slack(path) + 4 * step).clamp(max=peak / 2))
        if (excess := gap - allowed - known.at_kinks(path)).max() <= 0:
            self.doubts.passed[path].add(self.label)
            return []
        at = index_of(int(excess.argmax()), gap.shape)
        percent = 100 * float(gap[at]) / peak
        text = (
            f"the error is {percent:.3g}% of the largest right value, {peak:.3g}\n"
            f"  worst {Element(at, a[at].item(), e[at].item())}"
        )
        if is_flat and a.numel() > 1:
            text += "\n  Every element has the same value."
        own = known.in_own_dtypes(path)
        own_gap = torch.zeros_like(gap) if own is None else (own - e).abs().nan_to_num(0, 0)
        is_lost = bool((own_gap > allowed).any())
        may_be_rounding = bool((gap <= allowed + known.at_most(path) + 4 * step).all())
        if is_lost:
            may_be_rounding |= largest(gap) <= 4 * largest(own_gap)
        elif follows_spread:  # Would it survive even being added to 1?
            may_be_rounding &= peak <= info.eps / 2
        if not may_be_rounding:
            return [Mismatch(name, text)]
        advice = (
            "Rounding may explain that, but then a constant would pass too. "
            "Add a sample with larger results, or write @tolerance(atol=...)."
        )
        is_beyond = is_lost or (known.is_saturated(path) and not _is_a_multiple(a, e))
        mismatch = Mismatch(name, f"{text}\n  {advice}")
        self.doubts.raised[path].append(Doubt(self.label, mismatch, is_beyond))
        return []


def _is_a_multiple(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Says whether all values are off by one factor other than 0, which rounding does not do."""
    ratios = (actual / expected)[expected != 0]
    if len(expected.abs().unique()) < 4 or ratios[0] == 0:
        return False
    return bool(((ratios / ratios[0] - 1).abs() < SHARE).all())


def _as_tensor(leaf: Any) -> torch.Tensor | None:
    if isinstance(leaf, float):
        return torch.tensor(leaf, dtype=torch.float64, device="cpu")
    is_measurable = isinstance(leaf, torch.Tensor) and is_inexact(leaf.dtype) and not leaf.is_meta
    return leaf if is_measurable else None
