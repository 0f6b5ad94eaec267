"""Accepts the commonest passing comparisons at a fraction of the cost of `torch.isclose`.

This fast path may say no to a pair that is close, which the full comparison then decides. It never
says yes to a pair that is not: its bounds are narrowed by more than rounding can move either
calculation, and a NaN or an infinity makes every test below false.
"""

from __future__ import annotations

import torch

from ..pieces import blocks
from ..plain import PLAIN
from .options import DEFAULT_BOUNDS, Bounds

_INTEGERS = frozenset({torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
_FEW = 64  # Up to here, Python's arithmetic beats torch's cost per call.
_CHUNK = 1 << 18  # Temporaries of this size stay in the CPU's cache.

# Per dtype: the factor that narrows a bound, what rounding among subnormals can add, the maximum.
_MARGINS = {
    dtype: (1 - 8 * info.eps, 4 * info.eps * info.tiny, info.max)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    for info in [torch.finfo(dtype)]
}


def surely_close(actual: object, expected: object, bounds: Bounds | None = None) -> bool:
    """Says whether two plain tensors certainly match. `bounds` defaults to those of the dtype."""
    if type(actual) not in PLAIN or type(expected) not in PLAIN:
        return False
    a: torch.Tensor = actual  # type: ignore[assignment]
    e: torch.Tensor = expected  # type: ignore[assignment]
    dtype = a.dtype
    if (
        dtype is not e.dtype
        or not (dtype in _MARGINS or dtype in _INTEGERS)
        or a.layout is not torch.strided
        or e.layout is not torch.strided
        or a.is_nested
        or e.is_nested
        or not (e.is_cpu if a.is_cpu else a.device == e.device and not a.is_meta)
    ):
        return False
    try:
        if torch.equal(a, e):
            return True
    except torch.OutOfMemoryError:
        return False
    if dtype in _INTEGERS or a.shape != e.shape:
        return False
    atol, rtol = bounds or DEFAULT_BOUNDS[dtype]
    narrow, slack, largest = _MARGINS[dtype]
    atol, rtol = atol * narrow - slack, rtol * narrow
    if rtol >= 1:  # It could overflow the dtype.
        return False
    if a.numel() <= _FEW:
        if a.dim() != 1:
            a, e = a.reshape(-1), e.reshape(-1)
        for x, y in zip(a.tolist(), e.tolist(), strict=True):
            gap = abs(x - y)
            if not (gap < atol + rtol * abs(y) and gap < largest):
                return False
        return True
    try:
        return _many_close(a.detach(), e.detach(), atol, rtol)
    except torch.OutOfMemoryError:
        return False


def _many_close(actual: torch.Tensor, expected: torch.Tensor, atol: float, rtol: float) -> bool:
    # An accelerator is quickest with few chunks. The temporaries of each take twice its size.
    limit = _CHUNK if actual.is_cpu else max(_CHUNK, actual.numel() // 8)
    needs_rtol = False
    for _, index in blocks(actual.shape, limit):
        a, e = (actual[index], expected[index]) if index else (actual, expected)
        gap = a - e
        if not needs_rtol:
            least, most = torch.aminmax(gap)
            needs_rtol = not (-atol < least.item() and most.item() < atol)
        if needs_rtol and not gap.abs_().sub_(e.abs(), alpha=rtol).max().item() < atol:
            return False
    return True
