"""Makes sure that a result is right at the scale of its reference, however small that is.

A tolerance that is wider than the right values would let zeros pass. So a tensor that is within the
usual tolerance must also be within a twentieth of the reference's largest magnitude, give or take
rounding, and never half of it away.

A right operator can lose a tiny value altogether, as `1 + erf(x)` does for a very negative `x`. An
error that such rounding explains is only a doubt, and another sample can settle it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._numerics.numbers import largest, widened
from ..._values.compare import Options
from ..._values.compare.mismatch import Element, Mismatch
from ..._values.compare.options import is_inexact
from ..._values.pieces import index_of
from .rounding import Rounding

_SHARE = 1 / 20
_FLOAT_NOISE = 1e-14  # A Python float below this may be all that rounding left of a zero.


@dataclass
class Doubts:
    """What the samples of one test have shown so far, by the path of each result."""

    raised: dict[str, dict[str, Mismatch]] = field(default_factory=lambda: defaultdict(dict))
    """For each path, by the label of the sample: an error that rounding may explain."""
    passed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each path, the labels of the samples on which zeros would have failed."""

    def unsettled(self) -> Iterator[tuple[str, Mismatch]]:
        """Yields a sample's label and its error, for each path that no other sample vouches for."""
        for path, by_sample in self.raised.items():
            if not self.passed[path] - by_sample.keys():
                yield next(iter(by_sample.items()))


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
        a, e, info = widened(actual), widened(expected), torch.finfo(actual.dtype)
        peak, step = largest(e), info.tiny * info.eps
        if peak <= step / 2:  # Zeros are the nearest values that the dtype has.
            return []
        gap = torch.where(a.isfinite() & e.isfinite(), (a - e).abs(), 0)
        by_rtol = self.options.bounds(actual.dtype)[1] * e.abs().nan_to_num(0, 0, 0)
        allowed = (by_rtol + _SHARE * peak).clamp(min=0.75 * step)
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
        text = (
            f"the error is {float(gap[at]) / peak:.0%} of the largest right value, {peak:.3g}\n"
            f"  worst {Element(at, a[at].item(), e[at].item())}"
        )
        if not (gap <= allowed + known.at_most(path) + 4 * step).all():
            return [Mismatch(name, text)]
        advice = (
            "Rounding may explain that, but then a constant would pass too. "
            "Add a sample with larger results, or write @tolerance(atol=...)."
        )
        self.doubts.raised[path].setdefault(self.label, Mismatch(name, f"{text}\n  {advice}"))
        return []


def _as_tensor(leaf: Any) -> torch.Tensor | None:
    if isinstance(leaf, float):
        return torch.tensor(leaf, dtype=torch.float64, device="cpu")
    is_measurable = isinstance(leaf, torch.Tensor) and is_inexact(leaf.dtype) and not leaf.is_meta
    return leaf if is_measurable else None
