"""Lets derivatives be taken of and by sparse and nested tensors, through dense stand-ins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import torch

from .._values.compare.options import is_inexact
from .._values.copies import replace_tensors
from .._values.pieces import SPARSE_LAYOUTS, coalesced
from .._values.plain import dense, gathered, has_arithmetic, is_encoded, is_wrapper, readings
from .._values.walk import tensors_in

T = TypeVar("T")


def inexact_in(value: Any) -> dict[str, torch.Tensor]:
    """Returns the tensors that a derivative can be taken by: the floating and complex ones."""
    return {k: x for k, x in tensors_in(value).items() if is_inexact(x.dtype) and not is_encoded(x)}


def stored_values(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the numbers that a sparse or nested tensor stores, and any other tensor as it is."""
    if tensor.is_nested:
        is_jagged = tensor.layout == torch.jagged
        return tensor.values() if is_jagged else torch.cat([x.flatten() for x in tensor.unbind()])
    if tensor.layout in SPARSE_LAYOUTS:
        return (coalesced(tensor) if tensor.is_sparse else tensor).values()
    return tensor


def with_stored_values(value: T, by_path: Mapping[str, torch.Tensor]) -> T:
    """As `replace_tensors`, but a sparse or nested tensor keeps its structure."""
    old = tensors_in(value)
    return replace_tensors(value, {k: _around(old[k], x) for k, x in by_path.items() if k in old})


def _around(like: Any, values: torch.Tensor) -> torch.Tensor:
    if values.is_nested or values.layout != torch.strided:
        return values
    if like.layout == torch.jagged:
        ragged = next(d for d, size in enumerate(like.shape) if isinstance(size, torch.SymInt))
        return torch.nested.nested_tensor_from_jagged(
            values, like.offsets(), like.lengths(), ragged
        )
    if like.is_nested:
        parts = like.unbind()
        pieces = zip(values.split([part.numel() for part in parts]), parts, strict=True)
        return torch.nested.as_nested_tensor([new.view(part.shape) for new, part in pieces])
    if like.is_sparse:
        indices, values = coalesced(like.detach()).indices(), values.contiguous()
        return torch.sparse_coo_tensor(
            indices, values, like.shape, is_coalesced=True, check_invariants=False
        )
    if like.layout in SPARSE_LAYOUTS:
        by_rows = like.layout in (torch.sparse_csr, torch.sparse_bsr)
        compressed = like.crow_indices() if by_rows else like.ccol_indices()
        other = like.col_indices() if by_rows else like.row_indices()
        return torch.sparse_compressed_tensor(
            compressed,
            other,
            values.contiguous(),
            like.shape,
            layout=like.layout,
            check_invariants=False,
        )
    return values


def dense_parts(path: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """Returns a result as strided tensors that autograd can follow, by path."""
    if not (tensor.is_nested or is_wrapper(tensor) or tensor.layout in SPARSE_LAYOUTS):
        return {path: tensor}
    if is_wrapper(tensor) and not tensor.is_nested and has_arithmetic(tensor):
        return {path: dense(gathered(tensor))}  # Autograd does not reach the tensors inside.
    return {path + step: dense(part) for step, part in readings(tensor).items()}
