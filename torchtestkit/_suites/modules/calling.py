"""Rules on what a call may depend on, and what it may change."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import SkipTest

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ..._numerics.layouts import rearranged
from ..._numerics.noise import unequal
from ..._numerics.numbers import is_half
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..._values.walk import tensors_in
from ..results import Result, changes, inexact_of, shown
from ..rules import Findings, headed, rule
from ..sample import Sample
from . import running
from .building import trainable
from .running import Mode, with_masks_infinite
from .state import state_of
from .trial import Trial, first_submodule, plainly


@rule(
    "In eval(), the same input gives the same output every time.",
    remedy="Pass training=self.training to a functional dropout, draw noise only if self.training, "
    "and hold submodules in nn.ModuleList, so that eval() reaches them.",
)
def eval_is_repeatable(trial: Trial) -> Findings:
    if not (found := trial.variations(Mode.EVAL, trial.exactly, rewinds=False)):
        return []
    traced = trial.but(is_traced=True).variations(Mode.EVAL, trial.exactly, rewinds=False)
    return headed(f"a later call (actual) differs from the first{first_submodule(traced)}", found)


@rule(
    "A call in eval() changes no parameter, buffer or attribute.",
    remedy="Update statistics and counters only if self.training.",
)
def eval_changes_no_state(trial: Trial) -> Findings:
    module = trial.module()
    persistent, at_first = set(module.state_dict()), state_of(module)
    trial.run(module, Mode.EVAL)
    after_one = state_of(module)
    trial.run(module, Mode.EVAL)
    # The first call may fill a cache.
    changed = [path for path in changes(after_one, at_first) if path in persistent]
    changed = changed or changes(state_of(module), after_one)
    return [Mismatch(path, "a call in eval() changed it") for path in changed]


@rule(
    "Neither the call nor the backward pass changes an input.",
    remedy="Write x = x + y in place of x += y, and leave inplace=True to tensors that the module "
    "has made itself.",
    idle="no sample has a tensor",
)
def inputs_unchanged(trial: Trial) -> Findings:
    module, before = trial.module(), _inputs(trial.sample)
    for mode in (Mode.EVAL, Mode.TRAINING):
        mode.enter(module)
        running.allow_backward(module)
        for gradients in (False, True):
            sample = running.tracking(trial.sample, trial.varied if gradients else [])[0]
            with torch.set_grad_enabled(gradients):
                outputs = trial.call(module, sample)
            running.backward(outputs, running.weights_for(outputs, trial.builder.seed))
            module.zero_grad()
            if found := unequal(_inputs(sample), before, trial.exactly):
                return headed(f"{mode.value}, an input changed: expected is before the call", found)
    return [] if before else None


@rule(
    "The result does not depend on how the inputs lie in memory.",
    remedy="Write reshape in place of view, or call contiguous() before code that reads strides.",
    idle="no sample has a dense tensor of two elements or more, or the module is always random",
)
def noncontiguous_inputs(trial: Trial) -> Findings:
    if not trial.steady_modes:
        return None
    mode, was_tried = trial.steady_modes[-1], False
    for layout in ("transposed", "sliced", "channels_last", "offset"):
        if any(rearranged(x, layout) is not None for x in tensors_in(trial.sample).values()):
            was_tried = True
            heading = f"{mode.value}, the result changes with inputs that are {layout}"
            way = partial(_in_layout, mode, layout)
            if found := trial.compare(heading, way, plainly(mode, gradients=True)):
                return found
    return [] if was_tried else None


@rule(
    "Under no_grad, the outputs are the same.",
    remedy="Do not rely on requires_grad. Where forward needs autograd, write "
    "with torch.enable_grad().",
)
def runs_under_no_grad(trial: Trial) -> Findings:
    return _same_without_autograd(trial, torch.no_grad)


@rule(
    "Under inference_mode, the outputs are the same, and the module can be trained afterwards.",
    remedy="A tensor that is made in inference mode cannot be used in training: make a cache under "
    "torch.inference_mode(False), or in __init__.",
)
def runs_under_inference_mode(trial: Trial) -> Findings:
    if found := _same_without_autograd(trial, torch.inference_mode):
        return found
    module = trial.module()
    with torch.inference_mode():
        trial.run(module, Mode.EVAL)
    trial.train(module, steps=1)
    return []


@rule(
    "Under autocast, the outputs are the same but for rounding, and the backward pass works.",
    remedy="Expect any dtype from a submodule: cast before writing into another tensor, and put "
    "torch.amp.custom_fwd and custom_bwd on an autograd.Function.",
    idle="torch has no autocast for this device, or the module is random even in eval()",
)
def runs_under_autocast(trial: Trial) -> Findings:
    if not (torch.amp.is_autocast_available(trial.device.type) and trial.steady_modes):
        return None
    own = trial.precision
    dtype = own if is_half(own) else torch.get_autocast_dtype(trial.device.type)
    mode = trial.steady_modes[-1]

    def under_autocast(trial: Trial, gradients: bool = False) -> Result:
        module = trial.module()
        forward = torch.autocast(trial.device.type, dtype)(module.__call__)
        return with_masks_infinite(trial.run(module, mode, gradients=gradients, through=forward))

    try:
        heading = f"{mode.value}, the outputs under autocast to {dtype} (actual) differ"
        if found := trial.compare(
            heading,
            under_autocast,
            lambda trial: with_masks_infinite(plainly(mode)(trial)),
            noisier=under_autocast,
            precision=dtype,
        ):
            return found
        lost = _with_nan(under_autocast(trial, gradients=True))
        usual = _with_nan(plainly(mode, gradients=True)(trial)) if lost else []
        return [Mismatch(path, "it has a NaN under autocast") for path in lost if path not in usual]
    except RuntimeError as error:
        # This happens for an LSTM on a processor without AVX-512.
        if "could not create a primitive descriptor" in str(error):
            raise SkipTest(f"oneDNN has no kernel for {dtype} on this processor") from None
        raise


@rule(
    "Under activation checkpointing, which calls forward again, the gradients are the same.",
    remedy="Draw random numbers from torch's global generator, whose state is replayed, and let no "
    "output depend on what the same call has changed, such as a counter.",
    idle="no parameter or input has a gradient",
)
def same_under_checkpointing(trial: Trial) -> Findings:
    def checkpointed(trial: Trial) -> Result:
        module = trial.module()
        return trial.run(module, Mode.TRAINING, gradients=True, through=partial(_replayed, module))

    if not (trial.varied or trainable(trial.module())):
        return None
    heading = "the result under checkpointing (actual) differs"
    return trial.compare(heading, checkpointed, plainly(Mode.TRAINING, gradients=True))


def _with_nan(result: Result) -> list[str]:
    return [path for path, tensor in inexact_of(result).items() if tensor.isnan().any()]


def _inputs(sample: Sample) -> Result:
    return {shown(path): tensor.detach() for path, tensor in tensors_in(sample).items()}


def _in_layout(mode: Mode, layout: str, trial: Trial) -> Result:
    def moved(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if (other := rearranged(tensor, layout)) is None else other

    return trial.run(trial.module(), mode, gradients=True, sample=map_tensors(moved, trial.sample))


def _same_without_autograd(trial: Trial, block: Callable[[], Any]) -> Findings:
    def called(mode: Mode, block: Callable[[], Any], trial: Trial) -> Result:
        module = trial.module()
        with block():  # The inputs are made in the block too.
            return trial.run(module, mode, through=block()(module.__call__))

    for mode in (Mode.EVAL, Mode.TRAINING):
        heading = f"{mode.value}, the outputs under {block.__name__} (actual) differ"
        ways = (partial(called, mode, each) for each in (block, torch.enable_grad))
        if found := trial.compare(heading, *ways):
            return found
    return []


def _replayed(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """`checkpoint` replays the random numbers of the devices on which its arguments are."""
    tensors = tensors_in((args, kwargs)).values()
    return checkpoint(lambda *_: module(*args, **kwargs), *tensors, use_reentrant=False)
