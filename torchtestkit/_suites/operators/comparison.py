"""Compares two results of an operator, or two sets of gradients, and allows for rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch

from ..._numerics.derivatives import Tensors
from ..._numerics.numbers import largest, widened
from ..._numerics.stored import inexact_in
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch, differ
from ..._values.plain import is_plain
from ..results import Result, gradient_by, inexact_of, shown
from .oracle import Oracle
from .rounding import Rounding, differences
from .scale import ScaleCheck

_NOISE = 1e-8  # The error of a reference's finite differences.


@dataclass(frozen=True)
class Comparison:
    """Each method that takes `rounding` calls it only if it could help, since it is costly."""

    options: Options
    scale: ScaleCheck

    def with_reference(self, result: Result, oracle: Oracle) -> list[Mismatch]:
        """Compares the structure, the values and the dtypes of a result with the reference's."""
        rounding = cache(lambda: oracle.rounding(inexact_of(result)))
        found = self.results(result, oracle.result, rounding) or [
            differ(path, "dtypes", result[path].dtype, dtype)
            for path, dtype in oracle.dtypes().items()
            if getattr(result.get(path), "dtype", dtype) != dtype
        ]
        return found or list(self._missing_updates(result, oracle))

    def results(
        self, actual: Result, expected: Result, rounding: Callable[[], Rounding]
    ) -> list[Mismatch]:
        return differences(actual, expected, self.options, rounding) or [
            each
            for path, leaf in actual.items()
            for each in self.scale.mismatches(path, leaf, expected[path], rounding, path)
        ]

    def gradients(
        self, actual: Tensors, expected: Tensors, rounding: Callable[[], Rounding]
    ) -> list[Mismatch]:
        found = differences(actual, expected, self._for_gradients(actual, expected), rounding)
        # A true zero has no scale to follow. On a tail, the check of scale below allows for losses.
        if found and all(rounding().is_noise(k) or rounding().is_saturated(k) for k in actual):
            found = differences(actual, expected, self.options, rounding)
        return [Mismatch(gradient_by(each.path), each.finding) for each in found] or [
            each
            for path, gradient in actual.items()
            for each in self.scale.mismatches(
                path, gradient, expected[path], rounding, gradient_by(path)
            )
        ]

    def _for_gradients(self, actual: Tensors, expected: Tensors) -> Options:
        """Shrinks `atol`, since the gradients of a mean over many elements can all be below it."""
        if self.options.override is not None:
            return self.options
        dtypes = [gradient.dtype for gradient in actual.values()]
        peak = max(largest(gradient) for gradient in expected.values())
        step = max(torch.finfo(dtype).tiny * torch.finfo(dtype).eps for dtype in dtypes)
        atol = max(peak / 20, 4 * step, _NOISE)
        if atol >= min(self.options.bounds(dtype)[0] for dtype in dtypes):
            return self.options
        return replace(self.options, override=(atol, None))

    def _missing_updates(self, result: Result, oracle: Oracle) -> Iterator[Mismatch]:
        """Finds an update in place that is not made at all. The tolerance may hide a small one."""
        for path, before in inexact_in(oracle.as_given.sample).items():
            name = f"{shown(path)} after the call"
            if name in result and self.options.override is None and is_plain(before):
                old, due = widened(before), widened(oracle.result[name])
                steps = (due - old).abs() / (torch.finfo(before.dtype).eps * old.abs())
                is_due = (steps > 1) & (widened(due.to(before.dtype)) != old)
                if is_due.sum() > old.numel() / 10 and torch.equal(widened(result[name]), old):
                    yield Mismatch(name, "it is as it was before, and the reference changes it")
