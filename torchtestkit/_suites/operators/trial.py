"""The checks of an operator suite, on one sample.

Each check returns what it found wrong, or `None` if the sample gave it nothing to check. Two of the
checks compare the operator with its reference. The others compare the operator with itself, so that
a wrong formula does not fail them too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from ..._numerics import derivatives
from ..._numerics.derivatives import Tensors, incoming, to_differentiate
from ..._numerics.layouts import rearranged
from ..._numerics.noise import unequal
from ..._numerics.numbers import largest, weights_like, widened
from ..._numerics.stored import inexact_in, stored_values
from ..._outcomes.tracebacks import add_note
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch, differ
from ..._values.copies import copy_tensors, replace_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..results import Result, inexact_of, says_something, shown
from ..rules import Findings, headed
from ..sample import Sample
from .calls import Call
from .oracle import Oracle
from .rounding import Rounding, differences
from .scale import ScaleCheck

_NOISE = 1e-8  # The error of a reference's finite differences.


@dataclass(frozen=True)
class Trial:
    """The operator and its reference, on one sample."""

    op: Call
    oracle: Oracle
    options: Options
    exactly: Options
    """The options for results that should not differ at all."""
    differentiable: bool
    scale: ScaleCheck

    def matches_reference(self) -> Findings:
        """Compares the structure, the values and the dtypes of the result with the reference's."""
        found = self.unlike_result(self._result, self.oracle.result) or [
            differ(path, "dtypes", self._result[path].dtype, dtype)
            for path, dtype in self.oracle.dtypes().items()
            if getattr(self._result.get(path), "dtype", dtype) != dtype
        ]
        found = found or list(self._missing_updates())
        return found if found or says_something(self.oracle.result) else None

    def gradients(self) -> Findings:
        """Compares the gradients of a random weighted sum of the outputs with the reference's."""
        if not self._weights:
            return None
        if _shapes(inexact_of(self.oracle.result)) != _shapes(self._weights):
            return self.matches_reference()
        expected = self.oracle.gradients(self.varied, self._weights)
        actual = dict(self._gradients)
        for path, gradient in actual.items():
            # Where the reference's is NaN there is no derivative, and so no wrong answer.
            if (undefined := widened(expected[path]).isnan()).any():
                actual[path] = gradient.cpu().masked_fill(undefined, torch.nan)
        found = self._unlike_gradients(actual, expected)
        if found and not self.op.is_tracked(self.varied):
            return [Mismatch("", "no output requires grad: the operator is cut off from autograd")]
        return found if found or says_something(expected) else None

    def in_layouts(self, layouts: Sequence[str]) -> Findings:
        """Checks that the result and the gradients do not depend on how tensors lie in memory."""
        was_tried = False
        for what, op, weights in self._rearrangements(layouts):
            was_tried = True
            try:
                found = self._unlike_own(op, op.result(), weights)
            except Exception as error:
                add_note(error, f"With {what}")
                raise
            if found:
                return headed(f"the result changes with {what}", found)
        return [] if was_tried else None

    def inputs_unchanged(self) -> Findings:
        """Checks that neither the call nor the backward pass writes to what it was given."""
        before, sample = tensors_in(self.op.sample), copy_tensors(self.op.sample)
        if not (kept := [path for path in before if path not in self.op.mutated]):
            return None
        given = tensors_in(sample)
        self.op.result_on(sample)
        found = self._changes("the call", {path: given[path] for path in kept}, before)
        if found or not self._weights:
            return found
        given, weights = copy_tensors((before, self._weights))
        varied = {path: stored_values(given[path]) for path in self.varied}
        derivatives.backward(
            lambda tracked: inexact_of(self.op.result({**given, **tracked})), varied, weights
        )
        after = {path: given[path] for path in kept} | incoming(weights)
        return self._changes("the backward pass", after, before | incoming(self._weights))

    def same_result_twice(self) -> Findings:
        """Checks that a second call gives exactly what the first gave."""
        first = self._result
        found = unequal(self.op.result(), first, self.exactly)
        return headed("the second call (actual) differs from the first (expected)", found)

    def same_gradients_twice(self) -> Findings:
        """Checks a second backward pass, through a new graph and through one that was retained."""
        if not self._weights:
            return None
        inputs = self.tracked_inputs()
        with torch.enable_grad():
            outputs = self.op.inexact_result(inputs)
        first, second = (
            copy_tensors(
                derivatives.through(outputs, inputs, copy_tensors(self._weights), retain_graph=True)
            )
            for _ in range(2)
        )
        found = unequal(second, first, self.exactly) or unequal(
            self._gradients, first, self.exactly
        )
        found = [Mismatch(f"the gradient by {shown(x.path)}", x.finding) for x in found]
        return headed("the second backward pass (actual) differs from the first (expected)", found)

    def when_broadcast(self, is_admitted: Callable[[Sample], bool]) -> Findings:
        """Checks that an input or incoming gradient with a stride of 0 acts as its dense copy."""
        was_tried = False
        for path, tensor in tensors_in(self.op.sample).items():
            for dim, expanded in _expansions(tensor) if path not in self.op.mutated else ():
                sample = replace_tensors(self.op.sample, {path: expanded})
                dense = self._on(replace_tensors(sample, {path: expanded.contiguous()}))
                if is_admitted(sample) and dense.oracle.accepts():
                    was_tried, op = True, replace(self.op, sample=sample)
                    if found := dense._unlike_own(op, op.result(), dense._weights):
                        how = f"{shown(path)}.narrow({dim}, 0, 1).expand({list(tensor.shape)})"
                        return headed(f"the result changes with {how}", found)
        # `y.sum().backward()` sends in a gradient whose strides are all 0.
        ones = {path: w.new_ones(()).expand(w.shape) for path, w in self._weights.items()}
        if ones:
            copies = {path: weight.contiguous() for path, weight in ones.items()}
            gradients = (self.op.gradients(self.varied, each) for each in (ones, copies))
            if found := self._unlike_gradients(*gradients):
                return headed("the gradients change with an incoming one that is expanded", found)
        return [] if was_tried or ones else None

    def matches_where_defined(self, *, keeps_nan: bool, may_overflow: bool) -> Findings:
        """Compares the result with the reference's, on a sample that may be outside its domain.

        Where the reference has an infinity, a NaN will do. Where it has a NaN, anything will,
        unless `keeps_nan` says that the NaN came in with the sample, and must not get lost. With
        `may_overflow`, an infinity may be the reference's own fault, and anything will do there.
        """
        actual, expected = dict(self._result), inexact_of(self.oracle.result)
        for path, y in inexact_of(actual).items():
            if path in expected and y.shape == expected[path].shape:
                a, e = widened(y), widened(expected[path])
                is_free = e.isinf() & (a.isnan() | may_overflow)
                if not keeps_nan and e.isnan().any():  # A softmax may spread it over its row.
                    is_free |= e.isnan() | a.isnan()
                actual[path] = torch.where(is_free, e, a).to(y.dtype)
        return self.unlike_result(actual, self.oracle.result)

    def same_as(self, compiled: Callable[..., Any]) -> Findings:
        """Checks that the compiled operator gives the eager one's result and gradients."""
        op = replace(self.op, function=compiled)
        # With inputs that require grad, one compilation serves both the result and the gradients.
        found = self._unlike_own(op, op.result(self.tracked_inputs()), self._weights)
        if found or not (moved := moved_to(tensors_in(op.sample), "transposed")):
            return headed("compiled (actual) differs from eager (expected)", found)
        # The compiler trusts a fake kernel's strides, which may hold for one layout alone.
        op = replace(op, sample=replace_tensors(op.sample, moved))
        eager = self._on(op.sample)
        with torch.no_grad():
            found = eager.unlike_result(op.result(), eager._result)
        return headed(f"with {_describe(moved, 'transposed')}, compiled (actual) differs", found)

    def tracked_inputs(self) -> Tensors:
        """Returns copies of the tensors to differentiate by, which require grad."""
        return self.op.tracked(self.varied)

    @cached_property
    def varied(self) -> list[str]:
        """The paths of the tensors to differentiate by."""
        return list(to_differentiate(self.op.sample)) if self.differentiable else []

    @cached_property
    def _result(self) -> Result:
        return copy_tensors(self.op.result())  # The next call may reuse its buffer.

    @cached_property
    def _weights(self) -> Tensors:
        """The gradient that comes in for each output; empty if there is nothing to derive."""
        generator = torch.Generator().manual_seed(0)
        outputs = inexact_of(self._result) if self.varied else {}
        weights = {path: weights_like(y, generator) for path, y in outputs.items()}
        return weights if any(weight.numel() for weight in weights.values()) else {}

    @cached_property
    def _gradients(self) -> Tensors:
        return copy_tensors(self.op.gradients(self.varied, self._weights))

    @cached_property
    def _rounding(self) -> Rounding:
        return self.oracle.rounding(inexact_of(self._result))

    @cached_property
    def _gradient_rounding(self) -> Rounding:
        return self.oracle.gradient_rounding(self.varied, self._weights)

    def _missing_updates(self) -> Iterator[Mismatch]:
        """Finds an update in place that is not made at all. The tolerance may hide a small one."""
        for path, before in inexact_in(self.op.sample).items():
            name = f"{shown(path)} after the call"
            if name in self._result and self.options.override is None and is_plain(before):
                old, due = widened(before), widened(self.oracle.result[name])
                steps = (due - old).abs() / (torch.finfo(before.dtype).eps * old.abs())
                is_due = (steps > 1) & (widened(due.to(before.dtype)) != old)
                if is_due.sum() > old.numel() / 10 and torch.equal(
                    widened(self._result[name]), old
                ):
                    yield Mismatch(name, "it is as it was before, and the reference changes it")

    def _on(self, sample: Sample) -> Trial:
        return replace(self, op=replace(self.op, sample=sample), oracle=self.oracle.on(sample))

    def _rearrangements(self, layouts: Sequence[str]) -> Iterator[tuple[str, Call, Tensors]]:
        for layout in layouts:
            inputs = moved_to(tensors_in(self.op.sample), layout)
            # Each alone as well as all at once: two that are misread alike can cancel out.
            groups = [{path: x} for path, x in inputs.items()]
            for group in [*groups, inputs] if groups[1:] else groups:
                op = replace(self.op, sample=replace_tensors(self.op.sample, group))
                yield _describe(group, layout), op, self._weights
            if weights := moved_to(self._weights, layout):
                yield _describe(incoming(weights), layout), self.op, {**self._weights, **weights}

    def _changes(self, cause: str, after: Tensors, before: Tensors) -> list[Mismatch]:
        actual, expected = ({shown(path): side[path] for path in after} for side in (after, before))
        found = unequal(actual, expected, self.exactly)
        return headed(f"{cause} changed its input: actual is after it, expected before", found)

    def _unlike_own(self, op: Call, result: Result, weights: Tensors) -> list[Mismatch]:
        """Compares another way to make the call, such as compiled, with the plain way."""
        found = self.unlike_result(result, self._result)
        if found or not weights:
            return found
        return self._unlike_gradients(op.gradients(self.varied, weights), self._gradients)

    def unlike_result(self, actual: Result, expected: Result) -> list[Mismatch]:
        def rounding() -> Rounding:
            return self._rounding

        return differences(actual, expected, self.options, rounding) or [
            each
            for path, leaf in actual.items()
            for each in self.scale.mismatches(path, leaf, expected[path], rounding, path)
        ]

    def _unlike_gradients(self, actual: Tensors, expected: Tensors) -> list[Mismatch]:
        def rounding() -> Rounding:
            return self._gradient_rounding

        def name(path: str) -> str:
            return f"the gradient by {shown(path)}"

        found = differences(actual, expected, self._for_gradients(actual, expected), rounding)
        # A true zero has no scale to follow. On a tail, the check of scale below allows for losses.
        if found and all(rounding().is_noise(k) or rounding().is_saturated(k) for k in actual):
            found = differences(actual, expected, self.options, rounding)
        return [Mismatch(name(each.path), each.finding) for each in found] or [
            each
            for path, gradient in actual.items()
            for each in self.scale.mismatches(path, gradient, expected[path], rounding, name(path))
        ]

    def _for_gradients(self, actual: Tensors, expected: Tensors) -> Options:
        """Shrinks `atol`, since the gradients of a mean over many elements can all be below it."""
        if self.options.override is not None:
            return self.options
        dtypes = [gradient.dtype for gradient in actual.values()]
        peak = max(largest(widened(gradient)) for gradient in expected.values())
        step = max(torch.finfo(dtype).tiny * torch.finfo(dtype).eps for dtype in dtypes)
        atol = max(peak / 20, 4 * step, _NOISE)
        if atol >= min(self.options.bounds(dtype)[0] for dtype in dtypes):
            return self.options
        return replace(self.options, override=(atol, None))


def _shapes(tensors: Tensors) -> dict[str, torch.Size]:
    return {path: tensor.shape for path, tensor in tensors.items()}


def moved_to(tensors: Tensors, layout: str) -> dict[str, torch.Tensor]:
    moved = {path: rearranged(tensor, layout) for path, tensor in tensors.items()}
    return {path: tensor for path, tensor in moved.items() if tensor is not None}


def _expansions(tensor: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields, for each dimension, the tensor's first row along it, repeated with a stride of 0."""
    for dim, size in enumerate(tensor.shape) if is_plain(tensor) and tensor.numel() else ():
        if size > 1:
            yield dim, tensor.detach().narrow(dim, 0, 1).contiguous().expand(tensor.shape)


def _describe(moved: Tensors, layout: str) -> str:
    return " and ".join(
        f"{shown(path)} {layout} (strides {x.stride()}, storage offset {x.storage_offset()})"
        for path, x in moved.items()
    )
