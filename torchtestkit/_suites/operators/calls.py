"""Calls an operator or its reference on a sample, which no call may spoil for the next."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from ..._numerics import derivatives
from ..._numerics.derivatives import Tensors, inexact_in
from ..._numerics.trees import copy_tensors, leaves, replace_tensors, tensors_in
from ..._values.compare.foreign import from_array
from .sample import Sample

Result = dict[str, Any]
"""By path: what a call returned, and the arguments that it was meant to change."""


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    sample: Sample
    mutated: Collection[str]
    """The paths of the tensors that the function is meant to change."""

    def result(self, inputs: Tensors | None = None) -> Result:
        """`inputs` stand in for the sample's tensors at those paths, and are not copied."""
        return self.result_on(replace_tensors(copy_tensors(self.sample), inputs or {}))

    def result_on(self, sample: Sample) -> Result:
        changed = {
            path: tensor.clone() if tensor.requires_grad else tensor  # A leaf may not be changed.
            for path, tensor in tensors_in(sample).items()
            if path in self.mutated
        }
        sample = replace_tensors(sample, changed)
        returned = self.function(*sample.args, **sample.kwargs)
        return {
            **{path: _as_tensor(leaf) for path, leaf in leaves(returned, "output")},
            **{f"{shown(path)} after the call": tensor for path, tensor in changed.items()},
        }

    def inexact_result(self, inputs: Tensors) -> Tensors:
        own = {path: x if x.requires_grad else copy_tensors(x) for path, x in inputs.items()}
        return inexact_of(self.result(own))

    def tracked(self, paths: Collection[str]) -> Tensors:
        """Copies of those tensors of the sample, which require grad."""
        tensors = tensors_in(copy_tensors(self.sample))
        return {path: tensors[path].requires_grad_() for path in paths}

    def is_tracked(self, paths: Collection[str]) -> bool:
        """Whether autograd leads from some output back to those tensors."""
        with torch.enable_grad():
            return any(y.requires_grad for y in self.inexact_result(self.tracked(paths)).values())

    def gradients(self, paths: Collection[str], weights: Tensors) -> Tensors:
        return derivatives.backward(self.inexact_result, self.tracked(paths), copy_tensors(weights))


def inexact_of(result: Result) -> Tensors:
    return {path: leaf for path, leaf in result.items() if inexact_in(leaf)}


def shown(path: str) -> str:
    return path.removeprefix(".")


def _as_tensor(leaf: Any) -> Any:
    """A reference may answer in numpy."""
    converted = from_array(leaf) if hasattr(leaf, "__array_interface__") else None
    return leaf if converted is None else converted
