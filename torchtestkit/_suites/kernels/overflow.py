"""Tries a kernel on a sample with more elements than a 32-bit index can count.

The reference could not take such a sample. So it grows along a size whose rows the operator treats
apart, and its first and last rows are checked against the reference on those rows alone.
"""

from __future__ import annotations

import itertools
from typing import TypeVar
from unittest import SkipTest

import torch

from ..._numerics.noise import unequal
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..._values.walk import tensors_in
from ..rules import Findings, headed
from ..sample import Sample
from .edges import Edge, can_derive_from, sizes_in
from .explorer import Explorer

T = TypeVar("T")

LIMIT = 2**31

_ROWS = 1024 + 128  # A round number for preconditions, which divides no power of two.
_END = 128


def past_32_bits(sample: Sample, explorer: Explorer, free_memory: int | None) -> Findings:
    """Returns `None` if the sample has no size along which it can grow."""
    sizes = sizes_in(sample) if can_derive_from(sample) else []
    rows = next(n for n in itertools.count(_ROWS, 2 * _END) if n not in sizes)
    for size in sizes:
        if any(list(x.shape).count(size) > 1 for x in tensors_in(sample).values()):
            continue
        piece = Edge(sample, {size: rows}).sample()
        if explorer.precondition(piece) and _has_rows_apart(piece, rows, explorer):
            return _grown(piece, rows, explorer, free_memory)
    return None


def _has_rows_apart(piece: Sample, rows: int, explorer: Explorer) -> bool:
    """Says whether the reference's last rows come from the sample's last rows alone."""
    whole, end = (explorer.trial_for(x).oracle for x in (piece, _rows(piece, rows, rows - _END)))
    if not (whole.accepts() and end.accepts()):
        return False
    return not unequal(_rows(whole.result, rows, rows - _END), end.result, Options(equal_nan=True))


def _grown(piece: Sample, rows: int, explorer: Explorer, free_memory: int | None) -> list[Mismatch]:
    op = explorer.trial_for(piece).op
    growing = [x for x in tensors_in((piece, op.result())).values() if rows in x.shape]
    copies = LIMIT // max(x.numel() for x in growing) + 2
    # Half is for the kernel's own use.
    needed = 2 * copies * sum(x.numel() * x.element_size() for x in growing)
    if free_memory is None or needed > free_memory:
        raise SkipTest(f"needs {needed / 2**30:.0f} GiB of free memory")

    def repeated(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().repeat([copies if n == rows else 1 for n in tensor.shape])

    grown, total = map_tensors(repeated, piece), copies * rows
    if not explorer.precondition(grown):
        raise SkipTest(f"the precondition refuses {grown!r}")
    with torch.no_grad():
        actual = op.result_on(grown)
    for name, start, own in (("first", 0, 0), ("last", total - _END, rows - _END)):
        trial = explorer.trial_for(_rows(piece, rows, own))
        if found := trial.unlike_result(_rows(actual, total, start), trial.oracle.result):
            return headed(f"grown to {total:,} rows, it is wrong in the {name} {_END}", found)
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
