"""Calls an operator or its reference on a sample, which no call may spoil for the next."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from ..._numerics import derivatives
from ..._numerics.derivatives import Tensors
from ..._numerics.layouts import rearranged
from ..._numerics.stored import stored_values, with_stored_values
from ..._values.copies import copy_tensors, replace_tensors
from ..._values.plain import is_plain
from ..._values.walk import classes_in, leaves, require_visible, tensors_in
from ..results import CLASS, Result, flattened, inexact_of, shown
from ..sample import Sample

_SMALL = 1 << 16  # A needless copy of so few elements costs less than avoiding it.


@dataclass(frozen=True)
class Call:
    """A function and one sample. Its results hold dense tensors only, whatever it returns."""

    function: Callable[..., Any]
    sample: Sample
    mutated: Collection[str]
    """The paths of the tensors that the function is meant to change."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """The tensors that the function gets in another layout than the sample's, by path."""

    def result(self, inputs: Tensors | None = None) -> Result:
        """Calls the function on a copy of the sample, with `inputs` themselves at their paths."""
        return self.result_on(with_stored_values(self._copy(without=inputs or ()), inputs or {}))

    @cached_property
    def _tensors(self) -> Tensors:
        return tensors_in(self.sample)

    def _copy(self, without: Collection[str] = ()) -> Sample:
        """Copies the sample in its layouts. A large tensor that is not needed is left empty."""
        sample, tensors = self.sample, self._tensors
        blanks = {
            path: torch.empty(0)
            for path, x in tensors.items()
            if (path in without or path in self.layouts) and is_plain(x) and x.numel() > _SMALL
        }
        # All paths are given, since a tensor that is passed twice may be needed at its other one.
        sample = copy_tensors(replace_tensors(sample, {**tensors, **blanks}) if blanks else sample)
        moved = {k: rearranged(tensors[k], x) for k, x in self.layouts.items() if k not in without}
        placed = {path: x for path, x in moved.items() if x is not None}
        return replace_tensors(sample, placed) if placed else sample

    def result_on(self, sample: Sample) -> Result:
        """Calls the function on this very sample, with no copy."""
        changed = {
            path: tensor.clone() if tensor.requires_grad else tensor  # A leaf may not be changed.
            for path, tensor in (tensors_in(sample) if self.mutated else {}).items()
            if path in self.mutated
        }
        sample = replace_tensors(sample, changed) if changed else sample
        returned = self.function(*sample.args, **sample.kwargs)
        require_visible(returned, "An operator suite", "output")
        after = [(f"{shown(path)} after the call", tensor) for path, tensor in changed.items()]
        result = flattened([*leaves(returned, "output"), *after])
        classes = classes_in(returned, "output")
        return result | {path + CLASS: name for path, name in classes.items()}

    def inexact_result(self, inputs: Tensors) -> Tensors:
        """Returns the floating and complex tensors of the result, for these inputs."""
        own = {path: x if x.requires_grad else copy_tensors(x) for path, x in inputs.items()}
        return inexact_of(self.result(own))

    def tracked(self, paths: Collection[str]) -> Tensors:
        """Returns copies of the sample's tensors at `paths`, which require grad."""
        tensors = tensors_in(self._copy())
        return {path: stored_values(tensors[path]).detach().requires_grad_() for path in paths}

    def is_tracked(self, paths: Collection[str]) -> bool:
        """Says whether autograd leads from some output back to the tensors at `paths`."""
        with torch.enable_grad():
            return any(y.requires_grad for y in self.inexact_result(self.tracked(paths)).values())

    def gradients(self, paths: Collection[str], weights: Tensors) -> Tensors:
        """Returns the gradients of the outputs' weighted sum. The pass may change `weights`."""
        return derivatives.backward(self.inexact_result, self.tracked(paths), weights)
