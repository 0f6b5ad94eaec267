"""Holds autograd's derivatives against finite differences.

`torch.autograd.gradcheck` ignores an output that was detached by mistake, and builds and prints
whole Jacobians. This weighs the outputs at random, so it takes one backward pass, and little
more memory than the function does.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .._base.errors import UsageError
from .._outcomes.tracebacks import add_note
from .._values.compare.elements import compare_dense
from .._values.compare.tensors import dense
from . import derivatives
from .derivatives import Function, Tensors, incoming, inexact_in, to_differentiate
from .numbers import in_double, index_of, is_double, largest, weights_like
from .trees import map_tensors, replace_tensors

DEFAULT_ATOL = 1e-5

_GROUPS = 256  # The elements of a larger input move in this many groups, to bound the time.
_SHOWN = 3


@dataclass(frozen=True)
class Gradcheck:
    eps: float
    atol: float
    rtol: float
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def problem(
        self, fn: Callable[..., Any], args: Sequence[Any], order: int, forward: bool
    ) -> str | None:
        function, inputs = _in_double_precision(fn, args)
        try:
            with torch.enable_grad():
                outputs = function({k: x.detach().requires_grad_() for k, x in inputs.items()})
        except Exception as error:
            add_note(error, _how_it_was_called(args))
            raise
        _check_outputs(outputs)
        if not any(y.requires_grad for y in outputs.values()):
            return "no output requires grad: the function is cut off from autograd"
        if nan := next((k for k, y in outputs.items() if y.isnan().any()), None):
            return f"{nan} holds NaN at these inputs, so it has no derivative"
        weights = self._weights(outputs)
        stages = {"the gradient": self._backward(function, inputs, weights)}
        if forward:
            stages["the forward-mode derivative"] = self._forward(function, inputs)
        if order == 2:
            stages["the second derivative"] = self._second(function, inputs, weights)
        for name, stage in stages.items():
            if lines := list(itertools.islice(stage, _SHOWN)):
                limits = f"atol={self.atol:g}, rtol={self.rtol:g}, eps={self.eps:g}"
                heading = f"{name} differs from finite differences ({limits})"
                return "\n  ".join([heading, *lines, *_hints(function, inputs, outputs)])
        return None

    def _backward(self, function: Function, inputs: Tensors, weights: Tensors) -> Iterator[str]:
        # A scalar output has one weight, and so one sign.
        negated = derivatives.backward(function, inputs, {k: -w for k, w in weights.items()})
        size = sum(
            derivatives.dot(weights[k].abs(), y.detach().abs()) for k, y in function(inputs).items()
        )
        for path, gradient in derivatives.backward(function, inputs, weights).items():
            gradient = dense(gradient).detach()
            check = self._scaled_to(largest(gradient), size)
            for place in check._suspects(function, inputs, weights, path, gradient):
                actual = gradient.flatten()[place].item()
                expected = derivatives.slope_at(function, inputs, weights, path, place, self.eps)
                if not check._close(actual, expected, self.rtol):
                    at = index_of(place, gradient.shape)
                    yield f"by {path} at {at}: autograd {actual:.6g}, differences {expected:.6g}"
            if compare_dense(-dense(negated[path]), gradient, (self.atol, self.rtol), True):
                yield f"by {path}: autograd's does not change sign with the incoming gradient"

    def _scaled_to(self, peak: float, size: float) -> Gradcheck:
        """The gradients of a mean over many elements can all be below the default `atol`."""
        noise = 1e-14 * size / self.eps
        if self.atol != DEFAULT_ATOL or not noise < self.atol:
            return self
        return replace(self, atol=min(self.atol, max(peak / 100, self.atol / 100, noise)))

    def _suspects(
        self,
        function: Function,
        inputs: Tensors,
        weights: Tensors,
        path: str,
        gradient: torch.Tensor,
    ) -> Iterator[int]:
        """The elements to move one by one: all but those of groups that agree as a whole."""
        size = gradient.numel()
        if size <= _GROUPS:
            yield from range(size)
            return
        mixed = weights_like(gradient, self.generator).flatten()
        for group in range(_GROUPS):
            direction = torch.zeros_like(mixed)
            direction[group::_GROUPS] = mixed[group::_GROUPS]
            direction = direction.view(gradient.shape)
            expected = derivatives.slope(function, inputs, weights, path, direction, self.eps)
            # No `rtol`: that of a large element would hide the error of a small one.
            if not self._close(derivatives.dot(gradient, direction), expected, rtol=0):
                yield from range(group, size, _GROUPS)

    def _second(self, function: Function, inputs: Tensors, weights: Tensors) -> Iterator[str]:
        """Checks the gradient as a function of the inputs and of the incoming gradients."""
        names = dict(zip(weights, incoming(weights), strict=True))

        def gradient(given: Tensors) -> Tensors:
            own = {path: given[path] for path in inputs}
            upstream = {path: given[name] for path, name in names.items()}
            return derivatives.backward(function, own, upstream, create_graph=True)

        both = {**inputs, **incoming(weights)}
        yield from self._backward(gradient, both, self._weights(inputs))

    def _forward(self, function: Function, inputs: Tensors) -> Iterator[str]:
        for path, direction in self._weights(inputs).items():
            expected = derivatives.difference(function, inputs, path, direction, self.eps)
            for name, actual in derivatives.forward(function, inputs, path, direction).items():
                if found := compare_dense(actual, expected[name], (self.atol, self.rtol), False):
                    worst = found.worst
                    yield (
                        f"of {name} at {list(worst.index)} by {path}: "
                        f"autograd {worst.actual:.6g}, differences {worst.expected:.6g}"
                    )

    def _weights(self, like: Tensors) -> Tensors:
        return {path: weights_like(tensor, self.generator) for path, tensor in like.items()}

    def _close(self, actual: complex, expected: complex, rtol: float) -> bool:
        return abs(actual - expected) <= self.atol + rtol * abs(expected) < torch.inf


def _in_double_precision(fn: Callable[..., Any], args: Sequence[Any]) -> tuple[Function, Tensors]:
    """`fn` as a function of the tensors to differentiate by, a module's parameters among them."""
    state: dict[str, torch.Tensor] = {}
    bound: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if isinstance(fn, functools.partial):
        bound, keywords = map_tensors(_double_copy, (fn.args, fn.keywords))
        fn = fn.func
    if isinstance(fn, torch.nn.Module):
        state = dict(fn.named_parameters()) | dict(fn.named_buffers())
    chosen = {f"args{path}": tensor for path, tensor in to_differentiate(args).items()}
    chosen |= {name: tensor for name, tensor in state.items() if tensor.requires_grad}
    if not any(tensor.numel() for tensor in chosen.values()):
        raise UsageError(
            "assertGradcheck got nothing to differentiate by. Pass floating tensors that are not "
            "empty, as in assertGradcheck(fn, x, y)."
        )
    args, state = map_tensors(in_double, (args, state))

    def function(inputs: Tensors) -> Tensors:
        moved = replace_tensors(args, {k.removeprefix("args"): x for k, x in inputs.items()})
        own = {name: inputs.get(name, tensor) for name, tensor in state.items()}
        moved, own = map_tensors(torch.clone, (moved, own))  # `fn` may work in place.
        if isinstance(fn, torch.nn.Module):
            result = torch.func.functional_call(fn, own, (*bound, *moved), keywords)
        else:
            result = fn(*bound, *moved, **keywords)
        return {f"output{path}": dense(y) for path, y in inexact_in(result).items()}

    return function, map_tensors(_double_copy, chosen)


def _double_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, because autograd refuses a tensor that was made in inference mode."""
    return in_double(tensor).clone()


def _how_it_was_called(args: Sequence[Any]) -> str:
    note = (
        "assertGradcheck passed float64. It casts a module that is given as the function, but not "
        "one that the function calls: pass the module, or call .double() on it."
    )
    if len(args) == 1 and isinstance(args[0], tuple):  # As `torch.autograd.gradcheck` takes them.
        return f"The tuple was one argument. For several, write assertGradcheck(fn, x, y).\n{note}"
    return note


def _check_outputs(outputs: Tensors) -> None:
    if not any(y.numel() for y in outputs.values()):
        raise UsageError(
            "assertGradcheck got a function that returns no floating tensor with an element, so "
            "there is no derivative to check."
        )
    for path, y in outputs.items():
        if not is_double(y.dtype):
            raise UsageError(
                f"assertGradcheck passed float64, but {path} is {y.dtype}, which is too coarse for "
                "finite differences. Keep the inputs' dtype, or use an OperatorTestCase."
            )


def _hints(function: Function, inputs: Tensors, outputs: Tensors) -> Iterator[str]:
    again = function(inputs)
    for path, y in outputs.items():
        if not torch.allclose(again[path], y, rtol=1e-12, atol=1e-12):
            yield f"{path} differs between two calls: seed or remove what is random"
        elif not y.requires_grad:
            yield f"{path} does not require grad"
