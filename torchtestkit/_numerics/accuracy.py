"""Measures how far a result is from the right one. Each check returns what falls short."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from .._base.errors import UsageError
from .._values.compare import Options, mismatches, render
from .._values.compare.mismatch import Element, Mismatch, Values
from .._values.compare.options import is_inexact
from .._values.walk import leaves, require_visible
from .alignment import align, as_tensor
from .deviation import Deviation, deviation_of
from .numbers import is_double


def sqnr_shortfalls(actual: Any, expected: Any, min_db: float) -> list[Mismatch]:
    """Returns a mismatch for each tensor whose signal-to-noise ratio is below `min_db`."""
    found, has_signal = [], False
    for row in align("assertSQNR", actual=actual, expected=expected):
        if isinstance(row, Mismatch):
            found.append(row)
            continue
        path, error = row[0], deviation_of(*row[1])
        has_signal = has_signal or bool(error.signal)
        if unmeasurable := _not_finite(error, "actual", "expected"):
            found.append(Mismatch(path, unmeasurable))
        elif (db := error.decibels) < min_db:
            text = f"the SQNR is {_round_down(db)} dB, and at least {min_db:g} dB is needed"
            found.append(
                Mismatch(path, f"{text}\n  worst {_at(error.worst, 'actual', 'expected')}")
            )
    if not (found or has_signal):
        raise UsageError(
            "assertSQNR has no signal to measure: expected holds no finite number but zero. "
            "Give it other inputs, or write assertEqual."
        )
    return found


def _round_down(db: float) -> float:
    """Rounds down to one decimal, so that the figure as printed does pass."""
    return math.floor(db * 10) / 10 if math.isfinite(db) else db


def accuracy_shortfalls(
    actual: Any, baseline: Any, exact: Any, factor: float, atol: float
) -> list[Mismatch]:
    """Returns a mismatch for each tensor whose error is over `factor` times the baseline's."""
    for _, leaf in leaves(exact):
        tensor = as_tensor(leaf)
        if tensor is not None and is_inexact(tensor.dtype) and not is_double(tensor.dtype):
            raise UsageError(
                f"assertAsAccurate got an exact result in {tensor.dtype}. Compute it from float64 "
                "inputs, and write assertAsAccurate(actual, baseline, exact)."
            )
    found, has_finite = [], False
    for row in align("assertAsAccurate", actual=actual, baseline=baseline, exact=exact):
        if isinstance(row, Mismatch):
            found.append(row)
            continue
        path, (a, b, e) = row
        ours, theirs = deviation_of(a, e), deviation_of(b, e)
        has_finite = has_finite or ours.has_finite
        if unmeasurable := _not_finite(ours, "actual", "exact"):
            found.append(Mismatch(path, unmeasurable))
        elif unmeasurable := _not_finite(theirs, "baseline", "exact"):
            raise UsageError(
                f"assertAsAccurate got a baseline that sets no limit{path and f' in {path}'}: "
                f"{unmeasurable}. Give it inputs that the baseline can handle."
            )
        elif not ours.largest <= factor * theirs.largest + atol:
            text = _less_accurate(ours.largest, theirs.largest, factor, atol)
            found.append(Mismatch(path, f"{text}\n  worst {_at(ours.worst, 'actual', 'exact')}"))
    if not (found or has_finite):
        raise UsageError(_nothing_to_measure("assertAsAccurate"))
    return found


def _less_accurate(ours: float, theirs: float, factor: float, atol: float) -> str:
    limit = f"at most {factor * theirs + atol:.3g} is allowed (factor={factor:g}, atol={atol:g})"
    if not theirs:
        return f"the largest error is {ours:.3g} and the baseline has none; {limit}"
    ratio = f"{ours / theirs:.3g} times the baseline's {theirs:.3g}"
    return f"the largest error is {ours:.3g}, {ratio}; {limit}"


def excess_mismatches(actual: Any, expected: Any, share: float, options: Options) -> list[Mismatch]:
    """Returns the mismatches of `assertEqual`, but for tensors in which only `share` differs."""
    require_visible(actual, "assertMostlyEqual", "actual", is_an_input=True)
    require_visible(expected, "assertMostlyEqual", "expected", is_an_input=True)
    tensors = [as_tensor(leaf) for _, leaf in leaves((actual, expected))]
    found = []
    # Sparse tensors are compared as dense ones, or wrong indices would count as a few elements.
    for mismatch in mismatches(
        actual, expected, replace(options, values_only=True, has_allowance=True)
    ):
        values = mismatch.finding
        if not isinstance(values, Values):
            found.append(mismatch)
        elif values.count / values.total > share or not math.isfinite(values.atol_needed):
            limit = f"max_mismatch={share:g} allows {_allowed(share, values.total):,} to differ"
            if not math.isfinite(values.atol_needed):
                limit += ", but none by a NaN or an infinity"
            found.append(Mismatch(mismatch.path, f"{render([Mismatch('', values)])}\n  {limit}"))
    if not found and not any(tensor is not None and tensor.numel() for tensor in tensors):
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


def _not_finite(error: Deviation, a_name: str, e_name: str) -> str | None:
    if not error.not_finite:
        return None
    return (
        f"{error.not_finite:,} of {error.total:,} elements are NaN or infinite in one alone, or "
        f"NaN in both; first {_at(error.first_not_finite, a_name, e_name)}"
    )


def _at(element: Element | None, a_name: str, e_name: str) -> str:
    assert element is not None
    return f"at {list(element.index)}: {a_name} {element.actual!r}, {e_name} {element.expected!r}"
