"""Measures how far a result is from the right one. Each check returns what falls short."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch

from .._base.errors import UsageError
from .._values.compare import Options, mismatches, render
from .._values.compare.mismatch import Mismatch, Values
from .._values.compare.options import is_inexact
from .alignment import align, arrays_in
from .numbers import index_of, is_double, largest


def sqnr_shortfalls(actual: Any, expected: Any, min_db: float) -> list[Mismatch]:
    found, rows = align(actual=actual, expected=expected)
    for path, (a, e) in rows.items():
        if unmeasurable := _not_finite(a, e, "actual", "expected"):
            found.append(Mismatch(path, unmeasurable))
        elif (db := _decibels(e.nan_to_num(0, 0, 0), _error(a, e))) < min_db:
            text = f"the SQNR is {_round_down(db)} dB, and at least {min_db:g} dB is needed"
            found.append(Mismatch(path, f"{text}\n  {_worst(a, e, 'expected')}"))
    if not found and not any(largest(e) for _, e in rows.values()):
        raise UsageError(
            "assertSQNR has no signal to measure: expected holds no finite number but zero. "
            "Give it other inputs, or write assertEqual."
        )
    return found


def _decibels(signal: torch.Tensor, noise: torch.Tensor) -> float:
    return 20 * (_log_norm(signal) - _log_norm(noise)) if noise.any() else math.inf


def _log_norm(tensor: torch.Tensor) -> float:
    """Scales first, because the squares may overflow or vanish even in float64."""
    peak = float(tensor.abs().max())
    if peak in (0, math.inf):
        return math.inf if peak else -math.inf
    return math.log10(peak) + math.log10(torch.linalg.vector_norm(tensor.abs() / peak))


def _round_down(db: float) -> float:
    """So that the figure as printed does pass."""
    return math.floor(db * 10) / 10 if math.isfinite(db) else db


def accuracy_shortfalls(
    actual: Any, baseline: Any, exact: Any, factor: float, atol: float
) -> list[Mismatch]:
    for tensor in arrays_in(exact).values():
        if is_inexact(tensor.dtype) and not is_double(tensor.dtype):
            raise UsageError(
                f"assertAsAccurate got an exact result in {tensor.dtype}. Compute it from float64 "
                "inputs, and write assertAsAccurate(actual, baseline, exact)."
            )
    found, rows = align(actual=actual, baseline=baseline, exact=exact)
    for path, (a, b, e) in rows.items():
        if unmeasurable := _not_finite(a, e, "actual", "exact"):
            found.append(Mismatch(path, unmeasurable))
        elif unmeasurable := _not_finite(b, e, "baseline", "exact"):
            raise UsageError(
                f"assertAsAccurate got a baseline that sets no limit{path and f' in {path}'}: "
                f"{unmeasurable}. Give it inputs that the baseline can handle."
            )
        elif a.numel():
            ours, theirs = float(_error(a, e).max()), float(_error(b, e).max())
            if not ours <= factor * theirs + atol:
                text = _less_accurate(ours, theirs, factor, atol)
                found.append(Mismatch(path, f"{text}\n  {_worst(a, e, 'exact')}"))
    if not found and not any(e.isfinite().any() for *_, e in rows.values()):
        raise UsageError(_nothing_to_measure("assertAsAccurate"))
    return found


def _less_accurate(ours: float, theirs: float, factor: float, atol: float) -> str:
    limit = f"at most {factor * theirs + atol:.3g} is allowed (factor={factor:g}, atol={atol:g})"
    if not theirs:
        return f"the largest error is {ours:.3g} and the baseline has none; {limit}"
    ratio = f"{ours / theirs:.3g} times the baseline's {theirs:.3g}"
    return f"the largest error is {ours:.3g}, {ratio}; {limit}"


def excess_mismatches(actual: Any, expected: Any, share: float, options: Options) -> list[Mismatch]:
    tensors = [*arrays_in(actual).values(), *arrays_in(expected).values()]
    found = []
    # Sparse tensors are compared as dense ones, or wrong indices would count as a few elements.
    for mismatch in mismatches(actual, expected, replace(options, values_only=True)):
        values = mismatch.finding
        if not isinstance(values, Values):
            found.append(mismatch)
        elif values.count / values.total > share or not math.isfinite(values.atol_needed):
            limit = f"max_mismatch={share:g} allows {_allowed(share, values.total):,} to differ"
            if not math.isfinite(values.atol_needed):
                limit += ", but none by a NaN or an infinity"
            found.append(Mismatch(mismatch.path, f"{render([Mismatch('', values)])}\n  {limit}"))
    if not found and not any(tensor.numel() for tensor in tensors):
        raise UsageError(_nothing_to_measure("assertMostlyEqual"))
    return found


def _allowed(share: float, total: int) -> int:
    count = round(share * total)
    return count if count / total <= share else count - 1


def _nothing_to_measure(assertion: str) -> str:
    return (
        f"{assertion} has nothing to measure: it got no tensor with a finite element. "
        "Give it other inputs, or write assertEqual."
    )


def _error(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """An infinity that is in both, as under an attention mask, is no error."""
    return torch.where(actual == expected, 0, (actual - expected).abs())


def _not_finite(a: torch.Tensor, e: torch.Tensor, a_name: str, e_name: str) -> str | None:
    bad = ~(a.isfinite() & e.isfinite()) & (a != e)
    if not bad.any():
        return None
    return (
        f"{int(bad.sum()):,} of {bad.numel():,} elements are NaN or infinite in one alone, or NaN "
        f"in both; first {_element(int(bad.flatten().nonzero()[0]), a, e, a_name, e_name)}"
    )


def _worst(a: torch.Tensor, e: torch.Tensor, e_name: str) -> str:
    return f"worst {_element(int(_error(a, e).argmax()), a, e, 'actual', e_name)}"


def _element(place: int, a: torch.Tensor, e: torch.Tensor, a_name: str, e_name: str) -> str:
    values = f"{a_name} {a.flatten()[place].item()!r}, {e_name} {e.flatten()[place].item()!r}"
    return f"at {index_of(place, a.shape)}: {values}"
