"""Draws the numbers of a dtype: ordinary numbers, and those at the edges of its range."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from hypothesis import strategies as st

from .._base.errors import UsageError

_ORDINARY = 10


@dataclass(frozen=True)
class Limits:
    min_value: float | None = None
    max_value: float | None = None
    allow_nan: bool | None = None
    allow_infinity: bool | None = None

    def __post_init__(self) -> None:
        for name, bound in (("min_value", self.min_value), ("max_value", self.max_value)):
            if bound is not None and not (isinstance(bound, int | float) and math.isfinite(bound)):
                raise UsageError(f"tensors() got {name}={bound!r}. Write a finite number.")

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.min_value is None else self.min_value,
            math.inf if self.max_value is None else self.max_value,
        )


@functools.lru_cache(256)
def element_sources(dtype: torch.dtype, limits: Limits) -> list[st.SearchStrategy[Any]]:
    """Returns strategies for numbers, of which the first gives only ordinary numbers.

    A tensor takes all its numbers from one of these strategies. If any element of any tensor could
    be NaN, nearly every sum would be NaN.
    """
    if dtype.is_complex:
        return [st.builds(complex, part, part) for part in element_sources(dtype.to_real(), limits)]
    if dtype.is_floating_point:
        return _floats(dtype, limits)
    return _integers(dtype, limits)


def _integers(dtype: torch.dtype, limits: Limits) -> list[st.SearchStrategy[int]]:
    least, most = _integer_range(dtype)
    low, high = max(limits.bounds[0], least), min(limits.bounds[1], most)
    low, high = _not_empty(math.ceil(low), math.floor(high), dtype, limits)
    ordinary = st.integers(*_near_zero(low, high))
    edges = st.sampled_from([high, low, max(high - 1, low), min(low + 1, high)])
    return [ordinary, ordinary | edges | st.integers(low, high)]


def _floats(dtype: torch.dtype, limits: Limits) -> list[st.SearchStrategy[float]]:
    info = torch.finfo(dtype)
    low, high = _not_empty(*_inward(*limits.bounds, dtype), dtype, limits)

    def between(low: float, high: float) -> st.SearchStrategy[float]:
        # The dtype can hold both ends, so rounding to the dtype never leaves the range.
        return st.floats(low, high, width=64 if info.bits == 64 else 32)

    edges = [high, low, -0.0, info.tiny, -info.tiny, info.tiny * info.eps, info.eps, 1 + info.eps]
    edges = [edge for edge in edges if low <= edge <= high]
    if limits.allow_infinity is not False and _rounded(math.inf, dtype) == math.inf:
        edges += [bound for bound in reversed(limits.bounds) if math.isinf(bound)]
    is_bounded = any(map(math.isfinite, limits.bounds))
    if not is_bounded if limits.allow_nan is None else limits.allow_nan:
        edges.append(math.nan)
    ordinary = between(*_inward(*_near_zero(low, high), dtype))
    return [ordinary, ordinary | st.sampled_from(edges) | between(low, high)]


def _integer_range(dtype: torch.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _near_zero(low: Any, high: Any) -> tuple[Any, Any]:
    """Returns the ordinary part of a range. A range far from zero is ordinary throughout."""
    if low >= _ORDINARY or high <= -_ORDINARY:
        return low, high
    return max(low, -_ORDINARY), min(high, _ORDINARY)


def _not_empty(low: Any, high: Any, dtype: torch.dtype, limits: Limits) -> tuple[Any, Any]:
    if low > high:
        raise UsageError(
            f"tensors() got min_value={limits.min_value}, max_value={limits.max_value}, "
            f"and {dtype} has no value between them. Widen the range."
        )
    return low, high


def _inward(low: float, high: float, dtype: torch.dtype) -> tuple[float, float]:
    return _at_least(low, dtype), 0.0 - _at_least(-high, dtype)


def _at_least(bound: float, dtype: torch.dtype) -> float:
    """Returns the least finite value of `dtype` that is not below `bound`, or else infinity."""
    info = torch.finfo(dtype)
    if abs(bound) > info.max:
        return info.min if bound < 0 else math.inf
    spacing = info.eps * 2.0 ** (math.frexp(max(abs(bound), info.tiny))[1] - 1)
    steps = math.ceil(bound / spacing)
    # torch reports half the true `eps` of float8_e5m2fnuz, so a step may be no value of the dtype.
    nearest = _rounded(steps * spacing, dtype)
    return nearest if nearest >= bound else _rounded((steps + 1) * spacing, dtype)


def _rounded(value: float, dtype: torch.dtype) -> float:
    return torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype).item()


def as_tensor(numbers: list[Any], dtype: torch.dtype) -> torch.Tensor:
    """Makes a tensor of `numbers`. Floats are rounded, but a number that does not fit raises."""
    for number in numbers:
        if not _holds(dtype, number):
            raise UsageError(
                f"tensors() drew {number!r} from elements=, which {dtype} cannot hold. Narrow "
                "that strategy, or write min_value= and max_value= in its place."
            )
    return torch.tensor(numbers, dtype=dtype, device="cpu")


def _holds(dtype: torch.dtype, number: object) -> bool:
    if dtype.is_complex and isinstance(number, complex):
        return _holds(dtype.to_real(), number.real) and _holds(dtype.to_real(), number.imag)
    if not isinstance(number, int | float):
        return False
    if dtype.is_floating_point or dtype.is_complex:
        if abs(number) == math.inf:
            return _rounded(math.inf, dtype) == math.inf
        return not abs(number) > torch.finfo(dtype).max
    least, most = _integer_range(dtype)
    return least <= number <= most and number == int(number)
