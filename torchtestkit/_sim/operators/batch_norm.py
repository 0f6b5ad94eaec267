"""Implements the operators of `SyncBatchNorm`, which torch has for GPUs and not for the CPU."""

from __future__ import annotations

import torch
from torch import Tensor

from ..dispatcher import Kernel, untraced


def kernels() -> dict[str, Kernel]:
    functions = (stats, gather_stats_with_counts, elemt, backward_reduce, backward_elemt)
    return {f"aten::batch_norm_{function.__name__}": function for function in functions}


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_dims(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _along(channels: Tensor, x: Tensor) -> Tensor:
    """Shapes one value for each channel so that it broadcasts over `x`."""
    return channels.reshape(-1, *[1] * (x.dim() - 2))


@untraced
def stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_dims(x), correction=0)
    return mean, (variance + eps).rsqrt()


@untraced
def gather_stats_with_counts(
    x: Tensor,
    means: Tensor,
    inverse_stds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = counts.sum()
    shares = (counts / total)[:, None]
    mean = (shares * means).sum(0)
    variance = (shares * (inverse_stds**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, new in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.data.lerp_(new.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


@untraced
def elemt(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, scale: Tensor, eps: float
) -> Tensor:
    y = (x - _along(mean, x)) * _along(scale if weight is None else scale * weight, x)
    return (y if bias is None else y + _along(bias, x)).to(x.dtype)


@untraced
def backward_reduce(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, ...]:
    total = _wide(grad).sum(_other_dims(x))
    centred = (grad * (x - _along(mean, x))).sum(_other_dims(x))
    dtype = total.dtype if weight is None else weight.dtype
    return total, centred, (centred * scale).to(dtype), total.to(dtype, copy=True)


@untraced
def backward_elemt(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _along(centred / count * scale**2, x)
    result = grad - _along(total / count, x) - (x - _along(mean, x)) * slope
    return (result * _along(scale if weight is None else scale * weight, x)).to(x.dtype)
