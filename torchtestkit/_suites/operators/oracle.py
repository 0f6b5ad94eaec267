"""What a reference says about one sample: the result, the gradients, and their rounding errors."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import torch

from ..._base.errors import UsageError
from ..._numerics import derivatives
from ..._numerics.derivatives import Tensors
from ..._numerics.numbers import is_double, largest, plain_double
from ..._numerics.stored import inexact_in, stored_values
from ..._outcomes.tracebacks import add_note
from ..._values.compare.options import is_inexact
from ..._values.copies import map_tensors
from ..._values.plain import is_encoded, is_plain
from ..._values.walk import tensors_in
from ..results import Result
from ..sample import Sample
from .calls import Call
from .rounding import Rounding

_STEP = 1e-6


class Oracle:
    """Calls the reference, with the sample in float64 on the CPU or else as it is."""

    def __init__(self, reference: Call, in_float64: bool, sums_may_be_long: bool = False) -> None:
        """With `sums_may_be_long`, it allows for the rounding of a loop over the longest size."""
        sizes = [n for x in tensors_in(reference.sample).values() if is_plain(x) for n in x.shape]
        self._terms = max(sizes, default=0) if sums_may_be_long else 0
        self.as_given, self._in_float64 = reference, in_float64
        self._dtypes = {path: x.dtype for path, x in inexact_in(reference.sample).items()}
        self._is_tracked: dict[tuple[str, ...], bool] = {}

    @cached_property
    def _call(self) -> Call:
        def in_float64(x: torch.Tensor) -> torch.Tensor:
            return plain_double(x if is_encoded(x) else x.cpu()).cpu()

        if not self._in_float64:
            return self.as_given
        return replace(self.as_given, sample=map_tensors(in_float64, self.as_given.sample))

    @cached_property
    def _inputs(self) -> dict[str, torch.Tensor]:
        given = inexact_in(self._call.sample)
        return {path: stored_values(given[path].detach()) for path in self._dtypes}

    @cached_property
    def result(self) -> Result:
        try:
            return self._call.result()
        except Exception as error:
            if self._in_float64:
                add_note(
                    error,
                    "The reference got the sample in float64 on the CPU. Put the weights that it "
                    "uses in the sample, or write reference_in_float64 = False.",
                )
            raise

    def on(self, sample: Sample) -> Oracle:
        """Returns the same reference's oracle for another sample."""
        return Oracle(replace(self.as_given, sample=sample), self._in_float64, bool(self._terms))

    def accepts(self) -> bool:
        """Says whether the reference takes the sample without raising."""
        try:
            # A bad index would kill an accelerator, so the CPU gets the first try.
            if not self._in_float64 and (cpu := self._on_the_cpu()) is not None:
                cpu.result()
            self.result  # noqa: B018
        except Exception:
            return False
        return True

    def _on_the_cpu(self) -> Call | None:
        sample = self._call.sample
        is_risky = any(not (x.is_cpu or is_inexact(x.dtype)) for x in tensors_in(sample).values())
        return (
            replace(self._call, sample=map_tensors(torch.Tensor.cpu, sample)) if is_risky else None
        )

    def dtypes(self) -> dict[str, torch.dtype]:
        """Returns the dtypes that the results should have, as far as the reference tells."""
        try:
            result = self.as_given.result()
        except Exception:
            return {}  # It has no kernel for them, or for the device.
        # For a narrower sample, float64 may be only the precision in which the reference works.
        counts_double = any(map(is_double, self._dtypes.values()))
        return {
            path: leaf.dtype
            for path, leaf in result.items()
            if isinstance(leaf, torch.Tensor) and (counts_double or not is_double(leaf.dtype))
        }

    def rounding(self, actual: Tensors) -> Rounding:
        """Returns what rounding can do to a result that has the dtypes of `actual`."""
        return Rounding(
            self._call.inexact_result,
            self._inputs,
            _worked_in(self._dtypes, _dtypes(actual).values()),
            _dtypes(actual),
            across_jumps=False,
            terms=self._terms,
        )

    def gradients(self, paths: Collection[str], weights: Tensors) -> Tensors:
        """Returns the gradients of the outputs' weighted sum, by the tensors at `paths`."""
        return self._gradients(paths, self._with(weights))

    def gradient_rounding(self, paths: Collection[str], weights: Tensors) -> Rounding:
        """Returns what rounding can do to the gradients by the tensors at `paths`."""
        # A backward formula may start from the rounded output, as in `y * (1 - y)`.
        outputs = [self.result[path] for path in weights]
        peak, size = max(largest(y) for y in outputs), sum(y.numel() for y in outputs)
        return Rounding(
            lambda given: self._gradients(paths, given),
            self._with(weights),
            self._dtypes | _dtypes(weights),
            {path: self._dtypes[path] for path in paths},
            across_jumps=True,
            scales={k: min(1, peak) * size / max(size, self._inputs[k].numel()) for k in paths},
            weights=list(weights),
            terms=self._terms,
        )

    def _with(self, weights: Tensors) -> Tensors:
        """Returns all that the gradients depend on: the inputs, and the outputs' weights."""
        outputs = {path: self.result[path] for path in weights}
        return self._inputs | {path: weights[path].cpu().to(y) for path, y in outputs.items()}

    def _gradients(self, paths: Collection[str], given: Tensors) -> Tensors:
        def function(varied: Tensors) -> Tensors:
            return self._call.inexact_result({k: varied.get(k, given[k]) for k in self._inputs})

        varied = {path: given[path] for path in paths}
        if self._has_autograd(paths):
            return derivatives.backward(function, varied, given)
        if not all(is_double(x.dtype) for x in varied.values()):
            raise UsageError(
                "autograd cannot differentiate the reference, and finite differences need float64. "
                "Write the reference with torch's operators, or leave reference_in_float64 on."
            )
        return derivatives.backward_by_differences(function, varied, given, _STEP)

    def _has_autograd(self, paths: Collection[str]) -> bool:
        if (key := tuple(paths)) not in self._is_tracked:
            try:
                self._is_tracked[key] = self._call.is_tracked(paths)
            except RuntimeError:  # As from `Tensor.numpy`.
                self._is_tracked[key] = False
        return self._is_tracked[key]


def _worked_in(
    inputs: dict[str, torch.dtype], results: Collection[torch.dtype]
) -> dict[str, torch.dtype]:
    """No arithmetic is done in float8. It is exact, and the results' precision counts."""
    coarsest = max(results, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
    return {k: coarsest if dtype.itemsize == 1 else dtype for k, dtype in inputs.items()}


def _dtypes(tensors: Tensors) -> dict[str, torch.dtype]:
    return {path: tensor.dtype for path, tensor in tensors.items()}
