"""Small operations on the numbers in a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch

from .._values.compare.options import is_inexact
from .._values.pieces import blocks
from .._values.plain import dense, is_encoded, is_plain, whole

_BLOCK = 1 << 18


def is_double(dtype: torch.dtype) -> bool:
    return dtype in (torch.float64, torch.complex128)


def is_half(dtype: torch.dtype) -> bool:
    """Says whether a floating or complex dtype is less precise than float32."""
    return torch.finfo(dtype).bits < 32


def in_double(tensor: torch.Tensor) -> torch.Tensor:
    """Casts to double precision. Integers, masks and quantised weights stay as they are."""
    if not is_inexact(tensor.dtype) or is_encoded(tensor):
        return tensor
    return tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64)


def plain_double(tensor: torch.Tensor) -> torch.Tensor:
    """As `in_double`, but a quantised weight is dequantized first."""
    return in_double(dense(tensor.detach()) if is_encoded(tensor) else tensor)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the numbers of any tensor that is not nested, in double precision on the CPU."""
    return dense(whole(tensor)).cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


def widened_blocks(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """As `widened`, for tensors of one shape. Large ones come block by block, to save memory."""
    if tensors[0].numel() <= _BLOCK or not all(map(is_plain, tensors)):
        yield list(map(widened, tensors))
        return
    for _, index in blocks(tensors[0].shape, _BLOCK):
        yield [widened(tensor.detach()[index]) for tensor in tensors]


def placed_like(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Casts and then moves, so that float64 never reaches a device that lacks it."""
    return values.to(like.dtype).to(like.device)


def largest(tensor: torch.Tensor) -> float:
    """Returns the largest finite magnitude, or 0."""
    if not tensor.numel():
        return 0.0
    return max(float(x.abs().nan_to_num(0, 0, 0).max()) for (x,) in widened_blocks(tensor))


def largest_gap(first: torch.Tensor, second: torch.Tensor) -> float:
    """Returns the largest difference between two elements that are both finite, or 0."""
    return max(
        float((a - b).abs().where(a.isfinite() & b.isfinite(), 0).max()) if a.numel() else 0.0
        for a, b in widened_blocks(first, second)
    )


def holds_nan(tensor: torch.Tensor) -> bool:
    return any(x.isnan().any() for (x,) in widened_blocks(tensor))


def is_constant(tensor: torch.Tensor) -> bool:
    """Says whether all elements have one value. The tensor must have an element."""
    parts = (x for (x,) in widened_blocks(tensor))
    first = next(parts)
    return all((x == first.flatten()[0]).all() for x in itertools.chain([first], parts))


def weights_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Draws weights of either sign, none so small as to hide the element that it weighs.

    They come from `generator`, so that the test's own random numbers stay as they are.
    """
    if tensor.numel() > _BLOCK:
        weights = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        for _, index in blocks(tensor.shape, _BLOCK):
            weights[index] = weights_like(weights[index], generator)
        return weights
    shape = (*tensor.shape, 2) if tensor.is_complex() else tensor.shape
    drawn = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu") - 0.5
    drawn += drawn.sign() / 2
    drawn = torch.view_as_complex(drawn) if tensor.is_complex() else drawn
    return placed_like(drawn, tensor)
