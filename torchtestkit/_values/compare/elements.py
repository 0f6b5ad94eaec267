"""Compares the numbers in two dense tensors of one shape, or two Python numbers."""

from __future__ import annotations

import cmath
import math
from fractions import Fraction

import torch

from .mismatch import Element, Values
from .options import DEFAULT_BOUNDS, EXACT, Bounds, is_inexact
from .quick import surely_close


def compare_dense(
    actual: torch.Tensor, expected: torch.Tensor, bounds: Bounds, equal_nan: bool
) -> Values | None:
    if surely_close(actual, expected, bounds):
        return None
    if actual.dtype == expected.dtype:
        if actual.dtype in DEFAULT_BOUNDS and actual.dtype != torch.complex32:
            close = torch.isclose(actual, expected, bounds[1], bounds[0], equal_nan)
            return _describe(actual, expected, close, bounds)
        if bounds == EXACT and not is_inexact(actual.dtype):
            return _describe(actual, expected, actual == expected, bounds)
    # `isclose` would round integers to float32, and knows neither float8 nor mixed dtypes.
    a, e, gap = _widen(actual, expected)
    close = (gap <= bounds[0]) | (gap <= bounds[0] + bounds[1] * e.abs())
    close = torch.where(gap.isfinite(), close, a == e)
    if equal_nan:
        close |= a.isnan() & e.isnan()
    return _describe(actual, expected, close, bounds)


def _widen(
    actual: torch.Tensor, expected: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Both in double precision, and a gap between them that is zero only if they are equal."""
    (a, a_rest), (e, e_rest) = _split(actual.cpu()), _split(expected.cpu())
    return a, e, ((a - e) + (a_rest - e_rest)).abs()


def _split(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | float]:
    """The nearest doubles, and what rounding to them dropped from 64-bit integers."""
    if tensor.dtype not in (torch.int64, torch.uint64):
        return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64), 0.0
    bits = tensor.view(torch.int64)
    upper = bits >> 32 if tensor.dtype == torch.int64 else (bits >> 32) & 0xFFFFFFFF
    high, low = upper.double() * 2.0**32, (bits & 0xFFFFFFFF).double()
    nearest = high + low
    return nearest, low - (nearest - high)


def _describe(
    actual: torch.Tensor, expected: torch.Tensor, close: torch.Tensor, bounds: Bounds
) -> Values | None:
    if close.all():
        return None
    shape = tuple(actual.shape)
    actual, expected = actual.cpu().reshape(-1), expected.cpu().reshape(-1)
    places = close.cpu().reshape(-1).logical_not().nonzero().reshape(-1)
    a, e, gap = (tensor[places] for tensor in _widen(actual, expected))
    gap = gap.nan_to_num(nan=math.inf, posinf=math.inf)

    def element(place: int) -> Element:
        index = tuple(place // math.prod(shape[i + 1 :]) % size for i, size in enumerate(shape))
        return Element(index, actual[place].item(), expected[place].item())

    # `isclose` rounds in the dtype itself, so the advice leaves room for that.
    room = 1 + 4 * torch.finfo(actual.dtype).eps if actual.dtype in DEFAULT_BOUNDS else 1
    return Values(
        count=len(places),
        total=len(actual),
        first=element(int(places[0])),
        worst=element(int(places[gap.argmax()])),
        bounds=bounds,
        atol_needed=float(gap.max()) * room,
        rtol_needed=float((gap / e.abs()).max()) * room,
        nan_pairs=int((a.isnan() & e.isnan()).sum()),
    )


def compare_numbers(
    actual: complex, expected: complex, bounds: Bounds, equal_nan: bool
) -> Values | None:
    both_nan = actual != actual and expected != expected
    if actual == expected or (both_nan and equal_nan):
        return None
    gap, size = _gap(actual, expected), _gap(expected, 0)
    if gap < math.inf and (gap <= bounds[0] or gap <= bounds[0] + bounds[1] * size):
        return None
    element = Element((), actual, expected)
    return Values(1, 1, element, element, bounds, gap, gap / size if size else math.inf, both_nan)


def _gap(actual: complex, expected: complex) -> float:
    """Subtracts exactly, where Python would first round a large integer to a float."""
    if not all(isinstance(x, int) or cmath.isfinite(x) for x in (actual, expected)):
        return math.inf
    try:
        real = Fraction(actual.real) - Fraction(expected.real)
        return math.hypot(real, actual.imag - expected.imag)
    except OverflowError:
        return math.inf
