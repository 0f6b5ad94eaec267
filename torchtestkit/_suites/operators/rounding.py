"""Tells an error that rounding explains from a bug.

A fixed tolerance cannot do that: a sum that cancels has a large error and a small value. So a
result also passes if its error is about as large as the change in the exact result when the inputs
move by a rounding error.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from ..._numerics.derivatives import Function, Tensors
from ..._numerics.noise import unequal
from ..._numerics.numbers import is_double, largest, widened, widened_blocks
from ..._values.compare import Options
from ..._values.compare.elements import compare_dense
from ..._values.compare.mismatch import Mismatch
from ..._values.compare.options import EXACT, is_inexact

_TRIALS = 8
_MARGIN = 2
_STEEP = 32  # A quarter of the way out, a tail is this much higher. An inverse square is not.


def differences(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    options: Options,
    rounding: Callable[[], Rounding],
) -> list[Mismatch]:
    """Compares two results path by path. `rounding` is costly, and called only if it could help."""
    if actual.keys() != expected.keys():
        return unequal(actual, expected, options)
    found: list[Mismatch] = []
    for path, a in actual.items():
        e = expected[path]
        if _are_comparable(a, e):
            found += _beyond_rounding(path, a, e, options, rounding)
        else:
            found += unequal({path: a}, {path: e}, options)
    return found


def _are_comparable(*pair: Any) -> bool:
    return (
        all(isinstance(t, torch.Tensor) and not (t.is_nested or t.is_meta) for t in pair)
        and all(is_inexact(t.dtype) for t in pair)
        and pair[0].shape == pair[1].shape
    )


def _beyond_rounding(
    path: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    options: Options,
    rounding: Callable[[], Rounding],
) -> Iterator[Mismatch]:
    bounds = options.bounds(actual.dtype)
    if not any(compare_dense(a, e, bounds, True) for a, e in widened_blocks(actual, expected)):
        return
    a, e = widened(actual), widened(expected)
    if a.dtype == e.dtype:  # The nearest value is always right, an overflow to infinity too.
        a = torch.where(a == widened(e.to(actual.dtype)), e, a)
    found = compare_dense(a, e, bounds, equal_nan=True)
    if found and options.override != EXACT:
        gap, is_finite = (a - e).abs(), e.isfinite()
        for slack in rounding().growing_slack(path):
            is_excused = (gap <= slack + bounds[0] + bounds[1] * e.abs()) & is_finite
            if torch.equal(is_excused, is_finite):
                break
        found = compare_dense(torch.where(is_excused, e, a), e, bounds, equal_nan=True)
    if found:
        yield Mismatch(path, found)


@dataclass(frozen=True)
class Rounding:
    """How far rounding can move each element of `exact(inputs)`. It is computed on demand."""

    exact: Function
    inputs: Tensors
    dtypes: Mapping[str, torch.dtype]
    """The dtypes in which the operator gets those inputs."""
    result_dtypes: Mapping[str, torch.dtype]
    across_jumps: bool
    """Whether any side of a jump is right. That holds for the gradient of a maximum with a tie,
    and not for the value of `floor(1.0)`."""
    scales: Mapping[str, float] = field(default_factory=dict)
    """For each result, the size of the intermediate values that it is known to come from."""
    weights: Collection[str] = ()
    """The paths of those inputs that are incoming gradients, and no part of the sample."""
    terms: int = 0
    """How many terms a sum may add up one after another, in float32 or better."""

    def covers(self, path: str) -> bool:
        return path in self.result_dtypes and path in self._centre

    def slack(self, path: str) -> torch.Tensor | float:
        """Returns the error that is allowed on top of the tolerance."""
        if self.covers(path):
            self._moves.after_all(path)
        return next(self.growing_slack(path))

    def growing_slack(self, path: str) -> Iterator[torch.Tensor | float]:
        """Yields allowances that grow to the whole slack. Each one costs another trial."""
        if not self.covers(path):
            yield 0
            return
        # An intermediate result near 1, as in `1 + erf(x)`, leaves its error in a tiny element.
        scale = min(1, max(largest(self._centre[path]), self.scales.get(path, 0)))
        eps = torch.finfo(self.result_dtypes[path]).eps
        in_sums = min(eps, torch.finfo(torch.float32).eps) * math.sqrt(self.terms)
        fixed = eps * scale + in_sums * largest(self._centre[path])
        yield _MARGIN * (self._moves.so_far[path] + fixed)
        while self._moves.try_another():
            yield _MARGIN * (self._moves.so_far[path] + fixed)

    def at_kinks(self, path: str) -> torch.Tensor | float:
        """Returns the part of the slack that may rightly be as large as the result itself."""
        is_known = self.across_jumps and self.covers(path)
        return _MARGIN * self._moves.after_all(path) if is_known else 0

    def at_most(self, path: str) -> torch.Tensor | float:
        """Returns the slack, plus what is lost if values as large as an input cancel."""
        is_all_double = all(map(is_double, self.dtypes.values()))
        eps = torch.finfo(torch.float64 if is_all_double else torch.float32).eps
        peak = max((largest(x) for x in self.inputs.values()), default=0)
        return self.slack(path) + 2 * _MARGIN * eps * peak

    def is_noise(self, path: str) -> bool:
        """Says whether the right value is zero, and the reference gave its own rounding error."""
        return largest(self._own_moves.after_all(path)) >= largest(self._centre[path]) / 4

    def in_own_dtypes(self, path: str) -> torch.Tensor | None:
        """Returns what the reference gives in the operator's dtypes, if it can work in them."""
        return self._at({k: x.to(self.dtypes[k]) for k, x in self.inputs.items()}, path)

    def is_saturated(self, path: str) -> bool:
        """Says whether the result is tiny only because the sample lies far out on a tail.

        That holds for a sigmoid's gradient at 20, and not for a product with a tiny factor.
        """
        nearer = {k: x if k in self.weights else x / 4 for k, x in self.inputs.items()}
        value = self._at(nearer, path)
        return value is not None and largest(value) > _STEEP * largest(self._centre[path])

    def _at(self, inputs: Tensors, path: str) -> torch.Tensor | None:
        try:
            value = widened(self.exact(inputs)[path])
        except Exception:
            return None
        return value if self.covers(path) and value.shape == self._centre[path].shape else None

    @cached_property
    def _centre(self) -> Tensors:
        return {path: widened(value) for path, value in self.exact(self.inputs).items()}

    @cached_property
    def _moves(self) -> _Moves:
        jumps = self.across_jumps
        return _Moves(self.exact, self.inputs, self._centre, self.dtypes, jumps, zeros_too=jumps)

    @cached_property
    def _own_moves(self) -> _Moves:
        """How far the results move by a rounding error in the reference's own precision."""
        dtypes = {path: x.dtype for path, x in self.inputs.items()}
        # So small a nudge as float64's is unlikely to cross a jump.
        on_any_side = all(map(is_double, dtypes.values()))
        return _Moves(self.exact, self.inputs, self._centre, dtypes, on_any_side, zeros_too=False)


@dataclass
class _Moves:
    """The farthest that each element of the results has moved, in trials with nudged inputs."""

    exact: Function
    inputs: Tensors
    centre: Tensors
    """The results for the inputs as they are."""
    dtypes: Mapping[str, torch.dtype]
    on_any_side: bool
    zeros_too: bool

    def __post_init__(self) -> None:
        self.so_far = {path: torch.zeros_like(value.abs()) for path, value in self.centre.items()}
        self._generator, self._trials = torch.Generator().manual_seed(0), 0

    def after_all(self, path: str) -> torch.Tensor:
        while self.try_another():
            pass
        return self.so_far[path]

    def try_another(self) -> bool:
        """Makes the next trial. Returns `False` if all have been made."""
        if self._trials == _TRIALS:
            return False
        self._trials += 1
        either = torch.maximum if self.on_any_side else torch.minimum
        inputs = self.inputs.items()
        nudges = {k: _nudge(x, self.dtypes[k], self.zeros_too, self._generator) for k, x in inputs}
        # The nudge may leave the operator's domain, as a probability above 1 does.
        with contextlib.suppress(Exception):
            up, down = (self.exact({k: x + s * nudges[k] for k, x in inputs}) for s in (1, -1))
            for path, value in self.centre.items():
                gaps = ((widened(side[path]) - value).abs().nan_to_num(0, 0) for side in (up, down))
                self.so_far[path] = self.so_far[path].maximum(either(*gaps))
        return True


def _nudge(
    tensor: torch.Tensor, dtype: torch.dtype, zeros_too: bool, generator: torch.Generator
) -> torch.Tensor:
    """Returns a random change of about one rounding error in `dtype`."""
    if tensor.layout != torch.strided:
        return tensor * 0
    # Narrower dtypes are summed in float32. The others gather errors of their own on the way.
    info = torch.finfo(dtype)
    size = info.eps * (1 if info.bits < 32 else 16)
    noise = 2 * torch.rand(tensor.shape, generator=generator, device="cpu") - 1
    base = tensor.nan_to_num(0, 0, 0)
    return (torch.where(base == 0, 1, base) if zeros_too else base) * (size * noise).to(tensor)
