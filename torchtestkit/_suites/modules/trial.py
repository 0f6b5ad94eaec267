"""A module and one of its samples, with all that the checks do to them."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from ..._base.errors import UsageError
from ..._numerics.noise import Nudge, beyond_noise, coarsest, unequal
from ..._numerics.seeds import seed_all
from ..._numerics.stored import inexact_in
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch
from ..results import Result, says_something
from ..rules import headed
from ..sample import Sample
from . import running
from .building import Builder, bookmark, cast, is_lazy, named_tensors, trainable, wake
from .running import GRADIENT, SUBMODULE, Mode

Way = Callable[["Trial"], Result]
"""One way to run a trial, such as compiled. It builds its own module."""


@dataclass
class Trial:
    builder: Builder
    samples: Sequence[Sample]
    number: int
    """The index of this trial's own sample."""
    device: torch.device
    dtype: torch.dtype | None
    """The variant's dtype. Without one, the module stays as it was built."""
    batch_dim: object
    options: Options
    exactly: Options
    """The options for results that should not differ at all."""
    backend: str | None = None
    nudge: Nudge | None = None
    """If set, it moves the module's tensors and the sample's."""
    is_traced: bool = False
    """Whether results hold the outputs of submodules too."""

    def where(self, error: Exception | None) -> str:
        text = f"In sample {self.number + 1} of {len(self.samples)}, {self.samples[self.number]!r}"
        return f"{text}{_submodule_that_raised(error) if error else ''}"

    @property
    def sample(self) -> Sample:
        """A new copy of the sample."""
        return running.nudged(self.samples[self.number], self.nudge)

    def module(self, *, as_another: bool = False, as_built: bool = False) -> nn.Module:
        """Builds the module on the variant's device, in its dtype.

        With `as_built`, parameters that start as zeros are left so.
        """
        module = self.builder.build(as_another=as_another)
        if self.dtype is not None:
            cast(module, self.dtype)
        module.to(self.device)
        if is_lazy(module):
            self.run(module, Mode.EVAL)
        if not as_built:
            wake(module)
        running.nudge_all(named_tensors(module), self.nudge)
        return module

    def call(self, function: Callable[..., Any], sample: Sample, seed: int = 0) -> Result:
        """Calls the function on this very sample, with the same random numbers for each `seed`."""
        seed_all(self.builder.seed + 2 + seed)
        return running.outputs_of(function(*sample.args, **sample.kwargs))

    def run(
        self,
        module: nn.Module,
        mode: Mode,
        *,
        gradients: bool = False,
        sample: Sample | None = None,
        through: Callable[..., Any] | None = None,
        seed: int = 0,
    ) -> Result:
        """Returns the module's outputs, and perhaps the gradients of its inputs and parameters.

        Args:
            module, mode: What to call, and how.
            gradients: Without them, the call is made under `no_grad`.
            sample: Replaces the trial's own.
            through: Is called in the module's place.
            seed: Chooses the random numbers that the call gets.
        """
        mode.enter(module)
        if gradients:
            running.allow_backward(module)
        sample, inputs = running.tracking(sample or self.sample, self.varied if gradients else [])
        with contextlib.ExitStack() as stack:
            inner = (
                stack.enter_context(running.recording_submodules(module)) if self.is_traced else {}
            )
            stack.enter_context(torch.set_grad_enabled(gradients))
            outputs = self.call(module if through is None else through, sample, seed)
        result = inner | running.kept(outputs)
        if gradients:
            tensors = {**trainable(module), **inputs}
            weights = running.weights_for(outputs, self.builder.seed)
            found = running.folded_gradients(outputs, weights, tensors)
            result |= running.gradients_by_path(found, tensors)
        return result

    def train(self, module: nn.Module, steps: int) -> None:
        """Takes a few small steps down a random loss, which move parameters and buffers alike."""
        Mode.TRAINING.enter(module)
        for step in range(steps):
            outputs = self.call(module, self.sample, step)
            running.backward(outputs, running.weights_for(outputs, (self.builder.seed, step)))
            descend(module, max(1e-3, torch.finfo(self.precision).eps))

    @cached_property
    def precision(self) -> torch.dtype:
        """The lowest precision in which the module works."""
        held = [] if self.dtype else [x.dtype for x in self.builder.build().parameters()]
        given = [x.dtype for x in inexact_in(self.sample).values()]
        return coarsest(self.dtype or torch.float32, *held, *given)

    @cached_property
    def varied(self) -> list[str]:
        """The paths of the inputs to take gradients by."""
        module = functools.cache(lambda: self.module().eval())
        return running.inputs_to_vary(
            self.samples[self.number],
            lambda path: self.call(module(), running.tracking(self.sample, [path])[0]),
        )

    @cached_property
    def steady_modes(self) -> list[Mode]:
        """The modes in which the outputs do not depend on the random numbers."""
        modes, closely = (Mode.EVAL, Mode.STEADY), Options(equal_nan=True)
        return [mode for mode in modes if not self.variations(mode, closely, rewinds=True)]

    def variations(self, mode: Mode, options: Options, *, rewinds: bool) -> list[Mismatch]:
        """Calls one module with several seeds, and returns how a later call differs from the first.

        With `rewinds`, what a call changes in the module is put back before the next.
        """
        module = self.module()
        rewind = bookmark(module) if rewinds else lambda: None
        first = self.telling(self.run(module, mode))
        for seed in range(1, 4 if self.builder.is_large else 33):  # It may seldom drop a layer.
            rewind()
            if found := unequal(self.run(module, mode, seed=seed), first, options):
                return found
        return []

    def compare(
        self,
        heading: str,
        actual: Way,
        expected: Way,
        *,
        noisier: Way | None = None,
        precision: torch.dtype | None = None,
    ) -> list[Mismatch]:
        """Runs the trial in two ways, and returns the differences that rounding does not explain.

        Args:
            heading: What a failure starts with.
            actual, expected: The two ways.
            noisier: The way whose rounding errors count. The default is `expected`.
            precision: Replaces the module's own.
        """

        def differences(trial: Trial) -> list[Mismatch]:
            theirs, ours = self.telling(expected(trial)), actual(trial)
            if trial.is_traced:  # A fused kernel calls no submodule.
                paths = [path for path in theirs if path in ours and path.startswith(SUBMODULE)]
                ours, theirs = ({path: side[path] for path in paths} for side in (ours, theirs))
            return beyond_noise(
                ours,
                theirs,
                lambda nudge: (noisier or expected)(trial.but(nudge=nudge)),
                precision or self.precision,
                self.options,
                alike=[path for path in theirs if path.startswith(GRADIENT)],
                is_costly=self.builder.is_large,
            )

        found = differences(self)
        if found and not found[0].path.startswith(GRADIENT):
            with contextlib.suppress(Exception):  # The failure stands, with a name or without.
                heading += first_submodule(differences(self.but(is_traced=True)))
        return headed(heading, found)

    def telling(self, result: Result) -> Result:
        """Returns a result that is to be compared with another, if that can show anything."""
        outputs = {path: y for path, y in result.items() if not path.startswith(GRADIENT)}
        if not says_something(outputs):
            raise UsageError(
                "The module gave only None, NaN or empty tensors, so nothing was compared. "
                f"{self.where(None)}"
            )
        return result

    def but(self, **changes: Any) -> Trial:
        """As `dataclasses.replace`, but the new trial keeps what this one has found out."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def plainly(mode: Mode, *, gradients: bool = False) -> Way:
    """Returns the ordinary way to run a trial, which the others are compared with."""
    return lambda trial: trial.run(trial.module(), mode, gradients=gradients)


def first_submodule(traced: Sequence[Mismatch]) -> str:
    """Names, for a sentence, the submodule in which the results of a traced trial first differ."""
    path = traced[0].path if traced else ""
    return f", first in {path.partition(': ')[0]}" if path.startswith(SUBMODULE) else ""


def descend(module: nn.Module, share: float) -> None:
    """Moves each parameter against its gradient, by at most `share` of its largest element."""
    for parameter in trainable(module).values():
        gradient, parameter.grad = parameter.grad, None
        if gradient is not None and 0 < (peak := _peak(gradient)) < torch.inf:
            size = share * max(_peak(parameter.detach()), 0.1)
            parameter.detach().sub_(gradient.div_(peak), alpha=size)


def _peak(tensor: torch.Tensor) -> float:
    values = tensor.coalesce().values() if tensor.is_sparse else tensor
    return float(torch.linalg.vector_norm(values, torch.inf)) if values.numel() else 0


def _submodule_that_raised(error: Exception) -> str:
    """Returns the name of the innermost submodule among the error's frames, for a sentence."""
    selves = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [each for each in selves if isinstance(each, nn.Module)]
    names = {id(each): name for name, each in modules[0].named_modules()} if modules else {}
    for each in reversed(modules):
        # `torch.export` and its rule each put the module inside another.
        if name := re.sub(r"^_export_root(\.module)?\.?", "", names.get(id(each), "")):
            return f", in {SUBMODULE}{name} ({type(each).__name__})"
    return ""
