"""Defines the base class for tests of `torch.nn`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _case
from ._missing import explain_missing

_STEP, _TOLERANCE = 1e-6, 1e-5


class NNTestCase(_case.TestCase):
    """Adds `check_jacobian`, for a subclass that defines the four methods declared below."""

    __test__ = False

    _forward: Callable[..., torch.Tensor]
    _backward: Callable[..., Any]
    _get_parameters: Callable[[Any], tuple[list[torch.Tensor], list[torch.Tensor | None]]]
    _zero_grad_parameters: Callable[[Any], None]

    def _zero_grad_input(self, input: Any) -> None:
        for tensor in _tensors_in(input):
            if tensor.requires_grad and tensor.grad is not None:
                tensor.grad.detach_().zero_()

    def check_jacobian(self, module: Any, input: Any, jacobian_input: bool = True) -> None:
        """Compares the gradients that `_backward` gives with central differences of `_forward`."""
        inputs = list(_tensors_in(input)) if jacobian_input else []
        parameters = list(self._get_parameters(module)[0])
        output = self._forward(module, input)
        by_output: list[list[Any]] = []
        for one_hot in torch.eye(output.numel(), dtype=output.dtype, device=output.device):
            if parameters:
                self._zero_grad_parameters(module)
            self._zero_grad_input(inputs)
            of_inputs = self._backward(module, input, output, one_hot.view(output.shape).clone())
            grads = [*_tensors_in(of_inputs if inputs else ()), *self._get_parameters(module)[1]]
            by_output.append([g if g is None else g.to_dense().flatten().clone() for g in grads])
        for index, tensor in enumerate(inputs + parameters if by_output else ()):
            if tensor.numel():
                zeros = tensor.new_zeros(tensor.numel())
                rows = [zeros if row[index] is None else row[index] for row in by_output]
                numerical = _differences(lambda: self._forward(module, input), tensor.data)
                error = (torch.stack(rows) - numerical).abs().max().item()
                kind = f"input {index}" if index < len(inputs) else "a parameter"
                self.assertLessEqual(error, _TOLERANCE, f"The Jacobian of {kind} is wrong.")


def _differences(forward: Callable[[], torch.Tensor], tensor: torch.Tensor) -> torch.Tensor:
    """Returns the Jacobian of `forward()` by `tensor`, with one column for each element."""
    columns = []
    for flat in range(tensor.numel()):
        where = torch.unravel_index(torch.tensor(flat), tensor.shape)
        original, sides = tensor[where].clone(), []
        for step in (_STEP, -_STEP):
            tensor[where] = original + step
            sides.append(forward().detach().flatten().clone())
        tensor[where] = original
        columns.append((sides[0] - sides[1]) / (2 * _STEP))
    return torch.stack(columns, dim=1)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


__getattr__ = explain_missing(__name__)
