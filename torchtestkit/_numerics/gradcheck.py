"""Holds autograd's derivatives against finite differences.

`torch.autograd.gradcheck` ignores an output that was detached by mistake, and builds and prints
whole Jacobians. This check weighs the outputs at random, so it takes one backward pass, and
little more memory than the function does.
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
from .._values.compare.options import is_inexact
from .._values.copies import map_tensors
from .._values.pieces import index_of
from .._values.plain import dense, is_encoded
from .._values.walk import require_visible, tensors_in
from . import derivatives
from .derivatives import Function, Tensors, incoming, to_differentiate
from .numbers import in_double, is_double, largest, plain_double, weights_like
from .stored import dense_parts, stored_values, with_stored_values

Cast = Callable[[torch.Tensor], torch.Tensor]

DEFAULT_ATOL = 1e-5

_GROUPS = 256  # The elements of a larger input move in this many groups, to bound the time.
_SHOWN = 3
_LONGER_STEP = 31  # What rounding adds to a difference shrinks with the step, and a slope stays.
_FLAT = 1e-3  # Of the change in slope across one step. At a minimum, rounding leaves far less.
_SMALL_OUTPUT = 1e-2  # Of the largest output, whose share of a gradient would hide this one's.


@dataclass(frozen=True)
class Gradcheck:
    """The step and the tolerances of one call to `assertGradcheck`."""

    eps: float
    atol: float
    rtol: float
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def problem(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        order: int,
        forward: bool,
        cast: Cast = in_double,
    ) -> str | None:
        """Returns the text of the failure, or `None` if the derivatives are right.

        `cast` brings a tensor into double precision.
        """
        try:
            function, inputs, outputs = _first_call(fn, args, cast, cast)
        except RuntimeError:
            # A quantised weight gets the first try as it is, but its kernels may refuse float64.
            if not any(map(is_encoded, tensors_in((fn, args), everything=True).values())):
                raise
            function, inputs, outputs = _first_call(fn, args, lambda x: cast(plain_double(x)), cast)
        _check_outputs(outputs)
        if not any(y.requires_grad for y in outputs.values()):
            return "no output requires grad: the function is cut off from autograd"
        if nan := next((k for k, y in outputs.items() if y.isnan().any()), None):
            return f"{nan} holds NaN at these inputs, so it has no derivative"
        weights = self._weights(outputs)
        stages = {"the gradient": self._first(function, inputs, outputs, weights)}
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

    def _first(
        self, function: Function, inputs: Tensors, outputs: Tensors, weights: Tensors
    ) -> Iterator[str]:
        """Checks the outputs together, and then those that are far smaller than the largest."""
        yield from self._backward(function, inputs, weights)
        peaks = {path: largest(y.detach()) for path, y in outputs.items()}
        while peaks := {
            k: p for k, p in peaks.items() if 0 < p < _SMALL_OUTPUT * max(peaks.values())
        }:
            yield from self._backward(
                function, inputs, {k: w * (k in peaks) for k, w in weights.items()}
            )

    def _backward(self, function: Function, inputs: Tensors, weights: Tensors) -> Iterator[str]:
        # A scalar output has one weight, and so one sign.
        negated = derivatives.backward(function, inputs, {k: -w for k, w in weights.items()})
        size = sum(
            derivatives.dot(weights[k].abs(), y.detach().abs()) for k, y in function(inputs).items()
        )
        for path, gradient in derivatives.backward(function, inputs, weights).items():
            gradient = dense(gradient).detach()
            peak = largest(gradient)
            check = self._scaled_to(peak, size)
            for place in check._suspects(function, inputs, weights, path, gradient, self):
                actual = gradient.flatten()[place].item()
                slope = functools.partial(
                    derivatives.slope_at, function, inputs, weights, path, place
                )
                expected = slope(self.eps)
                unit = derivatives.unit_at(inputs[path], place)
                bend = functools.partial(self._bend, function, inputs, weights, path, unit)
                # Where the curvature jumps, as that of `relu(x) ** 2` does, a difference is biased.
                is_close = check._close(actual, expected, self.rtol) or (
                    self._close(actual, expected, self.rtol) and abs(actual - expected) <= bend()
                )
                if not is_close or self._is_off_scale(actual, expected, peak, slope, bend):
                    at = list(index_of(place, gradient.shape))
                    yield f"by {path} at {at}: autograd {actual:.6g}, differences {expected:.6g}"
            if compare_dense(-dense(negated[path]), gradient, (self.atol, self.rtol), True):
                yield f"by {path}: autograd's does not change sign with the incoming gradient"

    def _scaled_to(self, peak: float, size: float) -> Gradcheck:
        """Shrinks the default `atol`, since the gradients of a mean can all be below it."""
        noise = 1e-14 * size / self.eps
        if self.atol != DEFAULT_ATOL or not noise < self.atol:
            return self
        return replace(self, atol=min(self.atol, max(peak / 100, self.atol / 100, noise)))

    def _is_off_scale(
        self,
        actual: complex,
        expected: complex,
        peak: float,
        slope: Callable[[float], complex],
        bend: Callable[[], float],
    ) -> bool:
        """Says whether a derivative is wrong by a share of its own size, however small that is.

        A tiny difference may be nothing but rounding, so a longer step has to give the same slope.
        At a minimum both steps can give the same rounding error, so the slope must also stand out
        from how much the function bends there.
        """
        if self.atol != DEFAULT_ATOL or not expected:
            return False
        is_far = abs(actual - expected) > peak / 100 + max(self.rtol, 0.05) * abs(expected)
        return (
            is_far
            and abs(slope(_LONGER_STEP * self.eps) - expected) < abs(expected) / 100
            and abs(expected) > _FLAT * bend()
        )

    def _bend(
        self,
        function: Function,
        inputs: Tensors,
        weights: Tensors,
        path: str,
        direction: torch.Tensor,
    ) -> float:
        bends = derivatives.bend(function, inputs, path, direction, self.eps)
        return sum(derivatives.dot(weights[k].abs(), bend) for k, bend in bends.items())

    def _suspects(
        self,
        function: Function,
        inputs: Tensors,
        weights: Tensors,
        path: str,
        gradient: torch.Tensor,
        unscaled: Gradcheck,
    ) -> Iterator[int]:
        """Yields the elements to move one by one: all but those of groups that agree as a whole."""
        size = gradient.numel()
        if size <= _GROUPS:
            yield from range(size)
            return
        mixed, peak = weights_like(gradient, self.generator).flatten(), largest(gradient)
        for group in range(_GROUPS):
            direction = torch.zeros_like(mixed)
            direction[group::_GROUPS] = mixed[group::_GROUPS]
            direction = direction.view(gradient.shape)
            slope = functools.partial(derivatives.slope, function, inputs, weights, path, direction)
            actual, expected = derivatives.dot(gradient, direction), slope(self.eps)
            # No `rtol`: that of a large element would hide the error of a small one.
            is_close = self._close(actual, expected, rtol=0)
            bend = functools.partial(self._bend, function, inputs, weights, path, direction)
            if not is_close or unscaled._is_off_scale(actual, expected, peak, slope, bend):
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
            moved = functools.partial(derivatives.difference, function, inputs, path, direction)
            bent = functools.partial(derivatives.bend, function, inputs, path, direction)
            differences = moved(self.eps)
            for name, actual in derivatives.forward(function, inputs, path, direction).items():
                at = self._worst_tangent(actual, differences[name], name, moved, bent)
                if at is not None:
                    ours, theirs = actual[at].item(), differences[name][at].item()
                    sides = f"autograd {ours:.6g}, differences {theirs:.6g}"
                    yield f"of {name} at {list(at)} by {path}: {sides}"

    def _worst_tangent(
        self,
        actual: torch.Tensor,
        expected: torch.Tensor,
        name: str,
        moved: Callable[[float], Tensors],
        bent: Callable[[float], Tensors],
    ) -> tuple[int, ...] | None:
        """Returns the index at which forward mode is most wrong, or `None` if it is right."""
        if found := compare_dense(actual, expected, (self.atol, self.rtol), False):
            return found.worst.index
        if not actual.numel():
            return None
        at = index_of(int((actual - expected).abs().argmax()), actual.shape)
        pair = actual[at].item(), expected[at].item()
        is_off = self._is_off_scale(
            *pair,
            largest(actual.detach()),
            lambda h: moved(h)[name][at].item(),
            lambda: bent(self.eps)[name][at].item(),
        )
        return at if is_off else None

    def _weights(self, like: Tensors) -> Tensors:
        return {path: weights_like(tensor, self.generator) for path, tensor in like.items()}

    def _close(self, actual: complex, expected: complex, rtol: float) -> bool:
        return abs(actual - expected) <= self.atol + rtol * abs(expected) < torch.inf


def _first_call(
    fn: Callable[..., Any], args: Sequence[Any], cast: Cast, cast_input: Cast
) -> tuple[Function, Tensors, Tensors]:
    """Returns the function to check, its inputs, and its outputs as autograd tracks them."""
    function, inputs = as_function(fn, args, cast, cast_input)
    try:
        with torch.enable_grad():
            return (
                function,
                inputs,
                function({k: x.detach().requires_grad_() for k, x in inputs.items()}),
            )
    except Exception as error:
        add_note(error, _how_it_was_called(args))
        raise


def as_function(
    fn: Callable[..., Any], args: Sequence[Any], cast: Cast, cast_input: Cast
) -> tuple[Function, Tensors]:
    """Returns `fn` as a function of the tensors to differentiate by, and those tensors.

    A module's parameters are among them. A sparse or nested tensor gives its stored numbers.
    Those tensors go through `cast_input`, and all that `fn` gets goes through `cast`.
    """
    state: dict[str, torch.Tensor] = {}
    bound: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if isinstance(fn, functools.partial):
        bound, keywords = map_tensors(lambda x: cast(x).clone(), (fn.args, fn.keywords))
        fn = fn.func
    if isinstance(fn, torch.nn.Module):
        state = dict(fn.named_parameters()) | dict(fn.named_buffers())
    require_visible(args, "assertGradcheck", "args", is_an_input=True)
    chosen = {f"args{path}": tensor for path, tensor in to_differentiate(args).items()}
    chosen |= {name: x for name, x in state.items() if x.requires_grad and not is_encoded(x)}
    chosen = {name: stored_values(tensor.detach()) for name, tensor in chosen.items()}
    if not any(tensor.numel() for tensor in chosen.values()):
        raise UsageError(
            "assertGradcheck got nothing to differentiate by. Pass floating tensors that are not "
            "empty, as in assertGradcheck(fn, x, y)."
        )
    args, state = map_tensors(cast, (args, state))

    def function(inputs: Tensors) -> Tensors:
        own = {name: x.clone() for name, x in inputs.items()}  # `fn` may work in place.
        fresh_args, fresh_state = map_tensors(torch.clone, args), map_tensors(torch.clone, state)
        moved = with_stored_values(fresh_args, {k.removeprefix("args"): x for k, x in own.items()})
        if isinstance(fn, torch.nn.Module):
            given = with_stored_values(fresh_state, {f"[{k!r}]": x for k, x in own.items()})
            result = torch.func.functional_call(fn, given, (*bound, *moved), keywords)
        else:
            result = fn(*bound, *moved, **keywords)
        require_visible(result, "assertGradcheck", "output")
        outputs = {k: y for k, y in tensors_in(result).items() if is_inexact(y.dtype)}
        parts = (dense_parts(f"output{path}", y) for path, y in outputs.items())
        return {path: dense(y) for each in parts for path, y in each.items() if is_inexact(y.dtype)}

    # Each path gets a tensor of its own, even where one tensor was passed twice. Autograd also
    # refuses a tensor that was made in inference mode.
    return function, {name: cast_input(tensor).clone() for name, tensor in chosen.items()}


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
    has_doubles = any(is_double(y.dtype) for y in outputs.values())
    for path, y in outputs.items():
        # A constant beside the real outputs, as an object may hold, can have any precision.
        if not is_double(y.dtype) and (y.requires_grad or not has_doubles):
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
