"""Spells a tensor by its dtype and shape alone, for messages and for snapshots."""

from __future__ import annotations

import torch


def outline(tensor: torch.Tensor) -> str:
    """Returns a text such as `float32[2, 3]`. It has no strides, since kernels choose their own."""
    if torch.nn.parameter.is_lazy(tensor):
        return "uninitialized"
    sides = ["nested"] if tensor.is_nested else map(str, tensor.shape)
    layout = "" if tensor.layout == torch.strided else f" {short_name(tensor.layout)}"
    return f"{short_name(tensor.dtype)}[{', '.join(sides)}]{layout}"


def short_name(value: torch.dtype | torch.layout) -> str:
    return str(value).removeprefix("torch.")
