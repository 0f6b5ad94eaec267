"""Tries a kernel on a sample with more elements than a 32-bit index can count.

The reference could not take such a sample. So it grows along a size whose rows the operator treats
apart, and its first and last rows are checked against the reference on those rows alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar
from unittest import SkipTest

import torch

from ..._numerics.noise import unequal
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..._values.walk import tensors_in
from ..operators.trial import Trial
from ..results import Result
from ..rules import Findings, headed
from ..sample import Sample
from .edges import Edge, can_derive_from, sizes_in

T = TypeVar("T")

LIMIT = 2**31

_ROWS = 1024 + 128  # A round number for preconditions, which divides no power of two.
_END = 128


def past_32_bits(
    sample: Sample, trial_for: Callable[[Sample], Trial], free_memory: int | None
) -> Findings:
    """Returns `None` if the sample has no size along which it can grow."""
    for size in sizes_in(sample) if can_derive_from(sample) else ():
        if any(list(x.shape).count(size) > 1 for x in tensors_in(sample).values()):
            continue
        piece = Edge(sample, {size: _ROWS}).sample()
        if (result := _rows_apart(piece, trial_for)) is not None:
            return _grown(piece, result, trial_for, free_memory)
    return None


def _rows_apart(piece: Sample, trial_for: Callable[[Sample], Trial]) -> Result | None:
    """Returns the reference's result, if its last rows come from the sample's last rows alone."""
    whole, end = (trial_for(x).oracle for x in (piece, _rows(piece, _ROWS, _ROWS - _END)))
    if not (whole.accepts() and end.accepts()):
        return None
    last = _rows(whole.result, _ROWS, _ROWS - _END)
    return None if unequal(last, end.result, Options(equal_nan=True)) else whole.result


def _grown(
    piece: Sample, result: Result, trial_for: Callable[[Sample], Trial], free_memory: int | None
) -> list[Mismatch]:
    growing = [x for x in tensors_in((piece, result)).values() if _ROWS in x.shape]
    copies = LIMIT // max(x.numel() for x in growing) + 2
    size = max(x.element_size() for x in tensors_in(piece).values())
    needed = (
        2 * copies * size * sum(x.numel() for x in growing)
    )  # Half is for the kernel's own use.
    if free_memory is None or needed > free_memory:
        raise SkipTest(f"needs {needed / 2**30:.0f} GiB of free memory")

    def repeated(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().repeat([copies if n == _ROWS else 1 for n in tensor.shape])

    with torch.no_grad():
        actual = trial_for(piece).op.result_on(map_tensors(repeated, piece))
    rows = copies * _ROWS
    for name, start, own in (("first", 0, 0), ("last", rows - _END, _ROWS - _END)):
        trial = trial_for(_rows(piece, _ROWS, own))
        if found := trial.unlike_result(_rows(actual, rows, start), trial.oracle.result):
            return headed(f"grown to {rows:,} rows, it is wrong in the {name} {_END}", found)
    return []


def _rows(value: T, size: int, start: int) -> T:
    """Takes some rows from each tensor that has a dimension of this size."""

    def narrowed(x: torch.Tensor) -> torch.Tensor:
        return (
            x.detach().narrow(list(x.shape).index(size), start, _END).clone()
            if size in x.shape
            else x
        )

    return map_tensors(narrowed, value)  # type: ignore[no-any-return]
