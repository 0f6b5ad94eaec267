"""Derivatives of a function of named tensors, by autograd and by finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.autograd import forward_ad

from .stored import inexact_in

Tensors = Mapping[str, torch.Tensor]
Function = Callable[[Tensors], Tensors]


def outside_inference_mode() -> AbstractContextManager[None]:
    """Lifts inference mode, in which any function looks cut off from autograd."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()


def to_differentiate(value: Any) -> dict[str, torch.Tensor]:
    """Returns the tensors that require grad or, if none does, all that could."""
    inexact = inexact_in(value)
    return {path: tensor for path, tensor in inexact.items() if tensor.requires_grad} or inexact


def incoming(weights: Tensors) -> dict[str, torch.Tensor]:
    """Names the outputs' weights as what they are to a backward pass: its incoming gradients."""
    return {f"the gradient of {path}": weight for path, weight in weights.items()}


def backward(
    function: Function, inputs: Tensors, weights: Tensors, *, create_graph: bool = False
) -> Tensors:
    """Returns the gradient of the outputs' weighted sum. What autograd does not reach is zero."""
    inputs = {
        path: tensor if create_graph and tensor.requires_grad else tensor.detach().requires_grad_()
        for path, tensor in inputs.items()
    }
    with torch.enable_grad():
        return through(function(inputs), inputs, weights, create_graph=create_graph)


def through(outputs: Tensors, inputs: Tensors, weights: Tensors, **options: Any) -> Tensors:
    """As `backward`, for outputs that have been computed. `options` go to `torch.autograd.grad`."""
    outputs = {path: y for path, y in outputs.items() if y.requires_grad}
    if not outputs:
        return {path: torch.zeros_like(tensor) for path, tensor in inputs.items()}
    gradients = torch.autograd.grad(
        list(outputs.values()),
        list(inputs.values()),
        [weights[path] for path in outputs],
        allow_unused=True,
        materialize_grads=True,
        **options,
    )
    return dict(zip(inputs, gradients, strict=True))


def nodes_behind(outputs: Iterable[torch.Tensor]) -> Iterator[Any]:
    """Yields each node of the autograd graph that leads to the outputs."""
    waiting, seen = [y.grad_fn for y in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node


def forward(function: Function, inputs: Tensors, path: str, direction: torch.Tensor) -> Tensors:
    """Returns how the outputs change as one input moves, by forward-mode autograd."""
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(inputs[path], direction)
        pairs = {k: forward_ad.unpack_dual(y) for k, y in function({**inputs, path: dual}).items()}
    return {k: torch.zeros_like(y) if dy is None else dy for k, (y, dy) in pairs.items()}


def difference(
    function: Function, inputs: Tensors, path: str, direction: torch.Tensor, eps: float
) -> Tensors:
    """Returns how the outputs change as one input moves, by a central difference.

    An output that stays put, even at infinity, gives 0.
    """
    above, below = (function({**inputs, path: inputs[path] + h * direction}) for h in (eps, -eps))
    return {
        k: torch.where(above[k] == below[k], 0, (above[k] - below[k]) / (2 * eps)).detach()
        for k in above
    }


def bend(
    function: Function, inputs: Tensors, path: str, direction: torch.Tensor, eps: float
) -> Tensors:
    """Returns by how much each output's slope on one side differs from that on the other."""
    above, at, below = (
        function({**inputs, path: inputs[path] + h * direction}) for h in (eps, 0, -eps)
    )
    gaps = {k: (above[k] - at[k]) + (below[k] - at[k]) for k in at}
    return {k: gap.detach().abs().nan_to_num(0, 0) / eps for k, gap in gaps.items()}


def unit_at(like: torch.Tensor, place: int) -> torch.Tensor:
    """Returns the direction in which one element moves alone."""
    unit = torch.zeros(like.shape, dtype=like.dtype, device=like.device)
    unit.view(-1)[place] = 1
    return unit


def slope(
    function: Function,
    inputs: Tensors,
    weights: Tensors,
    path: str,
    direction: torch.Tensor,
    eps: float,
) -> float:
    """Returns how the outputs' weighted sum changes as one input moves."""
    changes = difference(function, inputs, path, direction, eps)
    return sum(dot(weights[k], change) for k, change in changes.items())


def slope_at(
    function: Function, inputs: Tensors, weights: Tensors, path: str, place: int, eps: float
) -> complex:
    """Returns one element of what `backward` should give, by a central difference."""
    unit = unit_at(inputs[path], place)
    real = slope(function, inputs, weights, path, unit, eps)
    if not unit.is_complex():
        return real
    return complex(real, slope(function, inputs, weights, path, 1j * unit, eps))


def backward_by_differences(
    function: Function, inputs: Tensors, weights: Tensors, eps: float
) -> Tensors:
    """Returns all that `backward` should give, at two calls of the function for each element."""
    gradients = {}
    for path, x in inputs.items():
        slopes = [slope_at(function, inputs, weights, path, n, eps) for n in range(x.numel())]
        gradients[path] = x.new_tensor(slopes).view(x.shape)
    return gradients


def dot(first: torch.Tensor, second: torch.Tensor) -> float:
    """Returns the inner product. A complex number counts as two real ones, as in autograd."""
    return float((first.conj() * second).sum().real)
