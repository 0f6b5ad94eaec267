"""Lines up the tensors of several results. Nothing is broadcast, and nothing is left out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._base.errors import UsageError
from .._values.compare import Options, mismatches
from .._values.compare.mismatch import Mismatch, brief
from .._values.foreign import array_types, from_array
from .._values.plain import is_wrapper, readings, whole
from .._values.walk import MISSING, require_visible, zip_leaves

Row = tuple[str, list[torch.Tensor]]
"""A path, and the tensor that each result has there."""


def as_tensor(leaf: Any) -> torch.Tensor | None:
    """Returns a tensor or a numpy array as a tensor with values, and `None` for any other leaf."""
    tensor = from_array(leaf) if isinstance(leaf, array_types()) else None
    if tensor is not None and tensor.is_meta:
        raise UsageError("A meta tensor has no values to measure. Write assertEqual.")
    return tensor


def align(assertion: str, **named: Any) -> Iterator[Mismatch | Row]:
    """Yields the tensors that the results have in common, and how they differ from the last one.

    Whatever is no tensor must be exactly equal.
    """
    for name, value in named.items():
        require_visible(value, assertion, name)
    for path, row in zip_leaves(list(named.values())):
        yield from _aligned(path, row, list(named))


def _aligned(path: str, row: Sequence[Any], names: Sequence[str]) -> Iterator[Mismatch | Row]:
    tensors = [tensor for leaf in row if (tensor := as_tensor(leaf)) is not None]
    if len(tensors) == len(row) and any(x.is_nested or is_wrapper(x) for x in tensors):
        sides = [readings(whole(tensor)) for tensor in tensors]
        if all(side.keys() == sides[-1].keys() for side in sides):
            yield from _parts(path, sides, names, is_nested=tensors[0].is_nested)
            return
        yield Mismatch(path, f"the tensors have different parts: {[list(side) for side in sides]}")
    elif unlike := list(_unlike(path, row, names)):
        yield from unlike
    elif tensors:
        yield path, list(map(whole, tensors))


def _parts(
    path: str, sides: list[dict[str, torch.Tensor]], names: Sequence[str], is_nested: bool
) -> Iterator[Mismatch | Row]:
    """A nested tensor is one tensor, and is measured as a whole once its parts have lined up."""
    rows = [(path + step, [side[step] for side in sides]) for step in sides[-1]]
    if unlike := [each for at, row in rows for each in _unlike(at, row, names)]:
        yield from unlike
    elif is_nested and rows:
        yield path, [_end_to_end(list(side.values())) for side in sides]
    else:
        yield from rows


def _end_to_end(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Joins the parts of a nested tensor in one dimension, with no copy if they lie end to end."""
    first, end = parts[0], parts[0].storage_offset()
    for part in parts:
        if not part.is_contiguous() or part.storage_offset() != end:
            return torch.cat([part.flatten() for part in parts])
        end += part.numel()
    return first.as_strided([end - first.storage_offset()], [1], first.storage_offset())


def _unlike(path: str, row: Sequence[Any], names: Sequence[str]) -> Iterator[Mismatch]:
    for name, leaf in zip(names[:-1], row, strict=False):
        ours, theirs = _outline(leaf), _outline(row[-1])
        if as_tensor(leaf) is not None or as_tensor(row[-1]) is not None:
            differs = ours != theirs
        else:
            differs = (leaf is MISSING) != (row[-1] is MISSING) or bool(
                mismatches(leaf, row[-1], Options(0, 0))
            )
        if differs:
            yield Mismatch(path, f"{name} has {ours} where {names[-1]} has {theirs}")


def _outline(leaf: Any) -> str:
    if (tensor := as_tensor(leaf)) is None:
        return brief(leaf, 80)
    return "a nested tensor" if tensor.is_nested else f"the shape {list(tensor.shape)}"
