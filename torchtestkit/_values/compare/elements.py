"""Compares the numbers in two tensors of one shape, or two Python numbers."""

from __future__ import annotations

import cmath
import math
from dataclasses import replace
from fractions import Fraction

import torch

from ..pieces import Aligned, aligned, pieces
from .mismatch import Element, Values
from .options import DEFAULT_BOUNDS, EXACT, Bounds, is_inexact
from .quick import surely_close


def compare_dense(
    actual: torch.Tensor, expected: torch.Tensor, bounds: Bounds, equal_nan: bool
) -> Values | None:
    """Returns how the numbers differ, or `None` if they match. It reads them piece by piece."""
    if surely_close(actual, expected, bounds):
        return None
    both = aligned(actual, expected)
    found: Values | None = None
    for offset, (a, e) in pieces(*both.tensors):
        if a.device != e.device:
            a, e = a.cpu(), e.cpu()
        if a.shape != actual.shape and surely_close(a, e, bounds):
            continue
        try:
            close = _close(a, e, bounds, equal_nan)
            is_close = bool(close.all())
        except torch.OutOfMemoryError:  # A full device must not change the verdict.
            a, e = a.cpu(), e.cpu()
            is_close = bool((close := _close(a, e, bounds, equal_nan)).all())
        if not is_close:
            found = _joined(found, _describe(a, e, close, bounds, both, offset))
    return found


def _close(
    actual: torch.Tensor, expected: torch.Tensor, bounds: Bounds, equal_nan: bool
) -> torch.Tensor:
    if actual.dtype == expected.dtype:
        if actual.dtype in DEFAULT_BOUNDS and actual.dtype != torch.complex32:
            return torch.isclose(actual, expected, bounds[1], bounds[0], equal_nan)
        if bounds == EXACT and not is_inexact(actual.dtype):
            return actual == expected
    # `isclose` would round integers to float32, and knows neither float8 nor mixed dtypes.
    a, e, gap = _widen(actual, expected)
    close = (gap <= bounds[0]) | (gap <= bounds[0] + bounds[1] * e.abs())
    close = torch.where(gap.isfinite(), close, a == e)
    if equal_nan:
        close |= a.isnan() & e.isnan()
    return close


def _widen(
    actual: torch.Tensor, expected: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns both in double precision, and a gap that is zero only where they are equal."""
    (a, a_rest), (e, e_rest) = _split(actual.cpu()), _split(expected.cpu())
    return a, e, ((a - e) + (a_rest - e_rest)).abs()


def _split(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | float]:
    """Returns the nearest doubles, and what rounding to them dropped from 64-bit integers."""
    if tensor.dtype not in (torch.int64, torch.uint64):
        return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64), 0.0
    bits = tensor.view(torch.int64)
    upper = bits >> 32 if tensor.dtype == torch.int64 else (bits >> 32) & 0xFFFFFFFF
    high, low = upper.double() * 2.0**32, (bits & 0xFFFFFFFF).double()
    nearest = high + low
    return nearest, low - (nearest - high)


def _describe(
    actual: torch.Tensor,
    expected: torch.Tensor,
    close: torch.Tensor,
    bounds: Bounds,
    both: Aligned,
    offset: int,
) -> Values:
    """Describes the mismatches in the pieces of `both` that start at the element `offset`."""
    actual, expected = actual.cpu().reshape(-1), expected.cpu().reshape(-1)
    wrong = close.cpu().reshape(-1).logical_not()
    a, e, gap = _widen(actual, expected)
    gap = torch.where(wrong, gap.nan_to_num(nan=math.inf, posinf=math.inf), -1)

    def element(place: int) -> Element:
        return Element(both.index(offset + place), actual[place].item(), expected[place].item())

    # `isclose` rounds in the dtype itself, so the advice leaves room for that.
    room = 1 + 4 * torch.finfo(actual.dtype).eps if actual.dtype in DEFAULT_BOUNDS else 1
    return Values(
        count=int(wrong.sum()),
        total=math.prod(both.shape),
        first=element(int(wrong.byte().argmax())),
        worst=element(int(gap.argmax())),
        bounds=bounds,
        atol_needed=float(gap.max()) * room,
        rtol_needed=float(torch.where(wrong, gap / e.abs(), 0).max()) * room,
        nan_pairs=int((a.isnan() & e.isnan() & wrong).sum()),
    )


def _joined(earlier: Values | None, later: Values) -> Values:
    """Adds the mismatches of one more piece to those of the pieces before it."""
    if earlier is None:
        return later
    return replace(
        earlier,
        count=earlier.count + later.count,
        worst=later.worst if later.atol_needed > earlier.atol_needed else earlier.worst,
        atol_needed=max(earlier.atol_needed, later.atol_needed),
        rtol_needed=max(earlier.rtol_needed, later.rtol_needed),
        nan_pairs=earlier.nan_pairs + later.nan_pairs,
    )


def compare_numbers(
    actual: complex, expected: complex, bounds: Bounds, equal_nan: bool
) -> Values | None:
    """Returns how two Python numbers differ, or `None` if they match."""
    both_nan = actual != actual and expected != expected
    if actual == expected or (both_nan and equal_nan):
        return None
    gap, size = _gap(actual, expected), _gap(expected, 0)
    if gap < math.inf and (gap <= bounds[0] or gap <= bounds[0] + bounds[1] * size):
        return None
    element = Element((), actual, expected)
    return Values(1, 1, element, element, bounds, gap, gap / size if size else math.inf, both_nan)


def _gap(actual: complex, expected: complex) -> float:
    """Returns the exact distance, where Python would first round a large integer to a float."""
    if not all(isinstance(x, int) or cmath.isfinite(x) for x in (actual, expected)):
        return math.inf
    try:
        real = Fraction(actual.real) - Fraction(expected.real)
        return math.hypot(real, actual.imag - expected.imag)
    except OverflowError:
        return math.inf
