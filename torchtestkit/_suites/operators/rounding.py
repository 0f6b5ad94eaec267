"""Tells an error that rounding explains from a bug.

A fixed tolerance cannot: a sum that cancels has a large error and a small value. So a result also
passes if it is about as close as the exact one stays when the inputs move by a rounding error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from ..._numerics.derivatives import Function, Tensors
from ..._numerics.numbers import largest, widened
from ..._values.compare import Options, mismatches
from ..._values.compare.elements import compare_dense
from ..._values.compare.mismatch import Mismatch, differ
from ..._values.compare.options import EXACT, is_inexact

_TRIALS = 8
_MARGIN = 2


def differences(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    options: Options,
    slack: Callable[[], Tensors],
) -> list[Mismatch]:
    """Compares two results path by path. `slack` is costly, and asked for only if it could help."""
    if actual.keys() != expected.keys():
        return plain_differences(actual, expected, options)
    found: list[Mismatch] = []
    for path, a in actual.items():
        e = expected[path]
        if _are_comparable(a, e):
            found += _beyond_rounding(path, a, e, options, slack)
        else:
            found += plain_differences({path: a}, {path: e}, options)
    return found


def plain_differences(
    actual: Mapping[str, Any], expected: Mapping[str, Any], options: Options
) -> list[Mismatch]:
    """The same by `assertEqual`'s rules alone."""
    if actual.keys() != expected.keys():
        return [differ("", "the parts of the results", list(actual), list(expected))]
    return [
        Mismatch(path + each.path, each.finding)
        for path in actual
        for each in mismatches(actual[path], expected[path], options)
    ]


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
    slack: Callable[[], Tensors],
) -> Iterator[Mismatch]:
    bounds, a, e = options.bounds(actual.dtype), widened(actual), widened(expected)
    if a.dtype == e.dtype:  # The nearest value is always right, an overflow to infinity too.
        a = torch.where(a == widened(e.to(actual.dtype)), e, a)
    found = compare_dense(a, e, bounds, equal_nan=True)
    if found and options.override != EXACT:
        allowed = slack().get(path, 0) + bounds[0] + bounds[1] * e.abs()
        is_excused = ((a - e).abs() <= allowed) & e.isfinite()
        found = compare_dense(torch.where(is_excused, e, a), e, bounds, equal_nan=True)
    if found:
        yield Mismatch(path, found)


def slack_of(
    exact: Function,
    inputs: Tensors,
    dtypes: Mapping[str, torch.dtype],
    result_dtypes: Mapping[str, torch.dtype],
    *,
    across_jumps: bool,
    scales: Mapping[str, float] | None = None,
) -> Tensors:
    """How far rounding can move each element of `exact(inputs)`, given the operator's dtypes.

    A value at a jump, such as `floor(1.0)`, has one right side. A gradient at a jump, such as that
    of a maximum with a tie, has several, and that is what `across_jumps` is for.
    """
    centre = {path: widened(value) for path, value in exact(inputs).items()}
    moves = {path: torch.zeros_like(value.abs()) for path, value in centre.items()}
    generator = torch.Generator().manual_seed(0)
    either = torch.maximum if across_jumps else torch.minimum
    for _ in range(_TRIALS):
        nudges = {k: _nudge(x, dtypes[k], across_jumps, generator) for k, x in inputs.items()}
        try:
            up, down = (exact({k: x + s * nudges[k] for k, x in inputs.items()}) for s in (1, -1))
            for path, value in centre.items():
                gaps = ((widened(side[path]) - value).abs() for side in (up, down))
                moves[path] = moves[path].maximum(either(*(g.nan_to_num(0, 0) for g in gaps)))
        except Exception:
            continue  # The nudge left the operator's domain, as a probability above 1 does.
    slack = {}
    for path in centre.keys() & result_dtypes.keys():
        # An intermediate result near 1, as in `1 + erf(x)`, leaves its error in a tiny element.
        scale = min(1, max(largest(centre[path]), (scales or {}).get(path, 0)))
        slack[path] = _MARGIN * (moves[path] + torch.finfo(result_dtypes[path]).eps * scale)
    return slack


def _nudge(
    tensor: torch.Tensor, dtype: torch.dtype, zeros_too: bool, generator: torch.Generator
) -> torch.Tensor:
    if tensor.layout != torch.strided:
        return tensor * 0
    # Narrower dtypes are summed in float32. The others gather errors of their own on the way.
    info = torch.finfo(dtype)
    size = info.eps * (1 if info.bits < 32 else 16)
    noise = 2 * torch.rand(tensor.shape, generator=generator, device="cpu") - 1
    base = tensor.nan_to_num(0, 0, 0)
    return (torch.where(base == 0, 1, base) if zeros_too else base) * (size * noise).to(tensor)
