"""Puts the same values in memory in different ways."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch

from .._values.compare.options import is_inexact
from .._values.plain import is_wrapper


def strides_of(shape: Sequence[int], order: Sequence[int], step: int = 1) -> list[int]:
    """Returns the strides that put the dimensions in `order`, outermost first, `step` apart."""
    strides = [0] * len(shape)
    for dim in reversed(order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return strides


def channels_last_order(dims: int) -> list[int]:
    return [0, *range(2, dims), 1]


def lay_out(
    values: torch.Tensor,
    strides: Sequence[int],
    offset: int = 0,
    device: torch.device | None = None,
) -> torch.Tensor:
    """Copies `values` into a storage of its own, with these strides and this offset.

    The gaps hold NaN, or 1 in a dtype that has none, so a kernel that reads them shows it.
    """
    shape = values.shape
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    filler = math.nan if is_inexact(values.dtype) else 1
    storage = values.new_full((offset + span if values.numel() else offset,), filler)
    storage.as_strided(shape, strides, offset).copy_(values.detach())
    # The storage moves whole, because `to` would close the gaps of a view.
    return storage.to(device or values.device).as_strided(shape, strides, offset).detach()


def rearranged(tensor: torch.Tensor, layout: str) -> torch.Tensor | None:
    """Returns a copy in the named layout, or `None` if the tensor cannot have that layout."""
    if (
        tensor.layout != torch.strided
        or tensor.is_nested
        or tensor.is_quantized
        or is_wrapper(tensor)
    ):
        return None
    shape, order = tensor.shape, range(tensor.dim())
    match layout:
        case "offset":  # An odd one, which also spoils the alignment.
            return lay_out(tensor, strides_of(shape, order), offset=3) if tensor.numel() else None
        case "transposed":
            strides = strides_of(shape, order[::-1])
        case "sliced":
            strides = strides_of(shape, order, step=2)
        case "narrowed" if tensor.dim() > 1:  # Rows that are dense, but do not touch.
            strides = strides_of([*shape[:-1], shape[-1] + 1], order)
        case "channels_last" if tensor.dim() in (4, 5):
            strides = strides_of(shape, channels_last_order(tensor.dim()))
        case _:
            return None
    moved = lay_out(tensor, strides)
    return None if moved.is_contiguous() else moved


def moved_to(tensors: Mapping[str, torch.Tensor], layout: str) -> dict[str, torch.Tensor]:
    """Returns, by path, a copy in the named layout of each tensor that can have that layout."""
    moved = {path: rearranged(tensor, layout) for path, tensor in tensors.items()}
    return {path: tensor for path, tensor in moved.items() if tensor is not None}
