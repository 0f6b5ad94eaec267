"""Small operations on the numbers in a tensor."""

from __future__ import annotations

import torch

from .._values.compare.options import is_inexact
from .._values.plain import dense, is_encoded, whole


def is_double(dtype: torch.dtype) -> bool:
    return dtype in (torch.float64, torch.complex128)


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


def placed_like(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Casts and then moves, so that float64 never reaches a device that lacks it."""
    return values.to(like.dtype).to(like.device)


def largest(tensor: torch.Tensor) -> float:
    """Returns the largest finite magnitude, or 0."""
    return float(tensor.abs().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0.0


def weights_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Draws weights of either sign, none so small as to hide the element that it weighs.

    They come from `generator`, so that the test's own random numbers stay as they are.
    """
    shape = (*tensor.shape, 2) if tensor.is_complex() else tensor.shape
    drawn = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu") - 0.5
    drawn += drawn.sign() / 2
    drawn = torch.view_as_complex(drawn) if tensor.is_complex() else drawn
    return placed_like(drawn, tensor)
