"""The checks of an operator suite, on one sample.

Each check returns what it found wrong, or `None` if the sample gave it nothing to check. Only
`matches_reference`, `matches_where_defined` and `gradients` compare the operator with its
reference. The others compare it with itself, so that a wrong formula does not fail them too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import torch

from ..._numerics import derivatives
from ..._numerics.derivatives import Tensors, incoming, to_differentiate
from ..._numerics.layouts import moved_to
from ..._numerics.noise import unequal
from ..._numerics.numbers import weights_like, widened
from ..._numerics.stored import stored_values
from ..._outcomes.tracebacks import add_note
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import copy_tensors, replace_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..results import Result, gradient_by, inexact_of, says_something, shapes_of, shown
from ..rules import Findings, headed
from ..sample import Sample
from .calls import Call
from .comparison import Comparison
from .oracle import Oracle
from .parts import Parts, is_large
from .rounding import Rounding
from .scale import ScaleCheck

T = TypeVar("T")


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
        if self._parts and self._parts.have_result(self._result()):
            return []
        found = self._comparison.with_reference(self._result(), self.oracle)
        return found if found or says_something(self.oracle.result) else None

    def gradients(self) -> Findings:
        """Compares the gradients of a random weighted sum of the outputs with the reference's."""
        if not self._weighed:
            return None
        if self._parts and self._parts.have_gradients(self._gradients(), self._weights()):
            return []
        if shapes_of(inexact_of(self.oracle.result)) != self._weighed:
            return self.matches_reference()
        expected = self.oracle.gradients(self.varied, self._weights())
        actual = dict(self._gradients())
        for path, gradient in actual.items():
            # Where the reference's is NaN there is no derivative, and so no wrong answer.
            if (undefined := widened(expected[path]).isnan()).any():
                actual[path] = gradient.cpu().masked_fill(undefined, torch.nan)
        found = self._comparison.gradients(actual, expected, lambda: self._gradient_rounding)
        if found and not self.op.is_tracked(self.varied):
            return [Mismatch("", "no output requires grad: the operator is cut off from autograd")]
        return found if found or says_something(expected) else None

    def in_layouts(self, layouts: Sequence[str]) -> Findings:
        """Checks that the result and the gradients do not depend on how tensors lie in memory."""
        was_tried = False
        for what, op, of_weights in self._rearrangements(layouts):
            was_tried = True
            try:
                found = self._unlike_own(op, of_weights)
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
        if found or not self._weighed:
            return found
        del sample, given
        given, weights = copy_tensors(before), self._weights()
        varied = {path: stored_values(given[path]) for path in self.varied}
        derivatives.backward(
            lambda tracked: inexact_of(self.op.result({**given, **tracked})), varied, weights
        )
        after = {path: given[path] for path in kept} | incoming(weights)
        return self._changes("the backward pass", after, before | incoming(self._weights()))

    def same_result_twice(self) -> Findings:
        """Checks that a second call gives exactly what the first gave."""
        first = self._result()
        found = unequal(self.op.result(), first, self.exactly)
        return headed("the second call (actual) differs from the first (expected)", found)

    def same_gradients_twice(self) -> Findings:
        """Checks a second backward pass, through a new graph and through one that was retained."""
        if not self._weighed:
            return None
        inputs = self.tracked_inputs()
        with torch.enable_grad():
            outputs = self.op.inexact_result(inputs)
        first, second = (
            copy_tensors(derivatives.through(outputs, inputs, self._weights(), retain_graph=True))
            for _ in range(2)
        )
        found = unequal(second, first, self.exactly) or unequal(
            self._gradients(), first, self.exactly
        )
        found = [Mismatch(gradient_by(x.path), x.finding) for x in found]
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
                    if found := dense._unlike_own(op):
                        how = f"{shown(path)}.narrow({dim}, 0, 1).expand({list(tensor.shape)})"
                        return headed(f"the result changes with {how}", found)
        # `y.sum().backward()` sends in a gradient whose strides are all 0.
        ones = {path: w.new_ones(()).expand(w.shape) for path, w in self._weights().items()}
        if ones:
            copies = {path: weight.contiguous() for path, weight in ones.items()}
            gradients = (self.op.gradients(self.varied, copy_tensors(x)) for x in (ones, copies))
            if found := self._unlike_gradients(*gradients):
                return headed("the gradients change with an incoming one that is expanded", found)
        return [] if was_tried or ones else None

    def matches_where_defined(self, *, keeps_nan: bool, may_overflow: bool) -> Findings:
        """Compares the result with the reference's, on a sample that may be outside its domain.

        Where the reference has an infinity, a NaN will do. Where it has a NaN, anything will,
        unless `keeps_nan` says that the NaN came in with the sample, and must not get lost. With
        `may_overflow`, an infinity may be the reference's own fault, and anything will do there.
        """
        actual, expected = dict(self._result()), inexact_of(self.oracle.result)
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
        found = self._unlike_own(op, is_tracked=True)
        if found or not (moved := _describe(tensors_in(op.sample), "transposed")):
            return headed("compiled (actual) differs from eager (expected)", found)
        # The compiler trusts a fake kernel's strides, which may hold for one layout alone.
        layouts = dict.fromkeys(moved, "transposed")
        with torch.no_grad():
            eager = copy_tensors(replace(self.op, layouts=layouts).result())
            found = self.unlike_result(replace(op, layouts=layouts).result(), eager)
        return headed(f"with {' and '.join(moved.values())}, compiled (actual) differs", found)

    def tracked_inputs(self) -> Tensors:
        """Returns copies of the tensors to differentiate by, which require grad."""
        return self.op.tracked(self.varied)

    def first_part(self) -> Trial | None:
        """Returns the trial of the first rows of a large sample, if it can be cut."""
        return self._on(self._parts.first_sample()) if self._parts else None

    @cached_property
    def varied(self) -> list[str]:
        """The paths of the tensors to differentiate by."""
        return list(to_differentiate(self.op.sample)) if self.differentiable else []

    @cached_property
    def _is_large(self) -> bool:
        return is_large(self.op.sample)

    @cached_property
    def _kept(self) -> dict[str, Any]:
        return {}

    def _keeping(self, name: str, make: Callable[[], T]) -> T:
        """Makes a value once. For a large sample, memory counts more, and it is made each time."""
        if name in self._kept:
            return self._kept[name]  # type: ignore[no-any-return]
        value = copy_tensors(make())  # The next call may reuse its buffer.
        return value if self._is_large else self._kept.setdefault(name, value)

    def _result(self) -> Result:
        return self._keeping("result", self.op.result)

    def _gradients(self) -> Tensors:
        return self._keeping("gradients", lambda: self.op.gradients(self.varied, self._weights()))

    @cached_property
    def _outputs(self) -> Tensors:
        """For each floating output, one number that is expanded to the output's shape."""
        outputs = inexact_of(self._result()).items()
        return {
            k: torch.zeros((), dtype=y.dtype, device=y.device).expand(y.shape) for k, y in outputs
        }

    @cached_property
    def _weighed(self) -> dict[str, torch.Size]:
        """The shapes of the outputs that get a gradient; empty if there is nothing to derive."""
        has_any = self.varied and any(y.numel() for y in self._outputs.values())
        return shapes_of(self._outputs) if has_any else {}

    def _weights(self, layout: str | None = None) -> Tensors:
        """Draws the gradient that comes in for each output. It is the same every time."""
        generator = torch.Generator().manual_seed(0)
        weights = {path: weights_like(self._outputs[path], generator) for path in self._weighed}
        return weights | moved_to(weights, layout) if layout else weights

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison(self.options, self.scale)

    @cached_property
    def _parts(self) -> Parts | None:
        return Parts.of(self.oracle, self._comparison) if self._is_large else None

    @cached_property
    def _rounding(self) -> Rounding:
        return self.oracle.rounding(self._outputs)

    @cached_property
    def _gradient_rounding(self) -> Rounding:
        return self.oracle.gradient_rounding(self.varied, self._weights())

    def _on(self, sample: Sample) -> Trial:
        return replace(self, op=replace(self.op, sample=sample), oracle=self.oracle.on(sample))

    def _rearrangements(self, layouts: Sequence[str]) -> Iterator[tuple[str, Call, str | None]]:
        """Yields a description, the call, and the layout of the incoming gradients."""
        for layout in layouts:
            inputs = _describe(tensors_in(self.op.sample), layout)
            # Each alone as well as all at once: two that are misread alike can cancel out.
            groups = [[path] for path in inputs]
            for group in [*groups, list(inputs)] if groups[1:] else groups:
                op = replace(self.op, layouts=dict.fromkeys(group, layout))
                yield " and ".join(inputs[path] for path in group), op, None
            if weights := _describe(incoming(self._weights()), layout):
                yield " and ".join(weights.values()), self.op, layout

    def _changes(self, cause: str, after: Tensors, before: Tensors) -> list[Mismatch]:
        actual, expected = ({shown(path): side[path] for path in after} for side in (after, before))
        found = unequal(actual, expected, self.exactly)
        return headed(f"{cause} changed its input: actual is after it, expected before", found)

    def _unlike_own(
        self, op: Call, of_weights: str | None = None, *, is_tracked: bool = False
    ) -> list[Mismatch]:
        """Compares another way to make the call, such as compiled, with the plain way."""
        result = copy_tensors(op.result(self.tracked_inputs() if is_tracked else None))
        found = self.unlike_result(result, self._result())
        if found or not self._weighed:
            return found
        del result
        gradients = copy_tensors(op.gradients(self.varied, self._weights(of_weights)))
        return self._unlike_gradients(gradients, self._gradients())

    def unlike_result(self, actual: Result, expected: Result) -> list[Mismatch]:
        if self._parts and self._parts.have_result(actual, expected):
            return []
        return self._comparison.results(actual, expected, lambda: self._rounding)

    def _unlike_gradients(self, actual: Tensors, expected: Tensors) -> list[Mismatch]:
        if self._parts and self._parts.have_gradients(actual, self._weights(), expected):
            return []
        return self._comparison.gradients(actual, expected, lambda: self._gradient_rounding)


def _expansions(tensor: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
    """Yields, for each dimension, the tensor's first row along it, repeated with a stride of 0."""
    for dim, size in enumerate(tensor.shape) if is_plain(tensor) and tensor.numel() else ():
        if size > 1:
            yield dim, tensor.detach().narrow(dim, 0, 1).contiguous().expand(tensor.shape)


def _describe(tensors: Tensors, layout: str) -> dict[str, str]:
    """Describes, by path, each tensor that can have the layout, as it would then lie in memory."""
    return {
        path: f"{shown(path)} {layout} (strides {x.stride()}, storage offset {x.storage_offset()})"
        for path, x in moved_to(tensors, layout).items()
    }
