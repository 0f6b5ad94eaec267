"""Rules on gradients, and on learning from them."""

from __future__ import annotations

import math

import torch
from torch import nn

from ..._numerics.derivatives import Tensors
from ..._numerics.numbers import placed_like, widened
from ..._values.compare.mismatch import Mismatch
from ..results import inexact_of
from ..rules import Findings, headed, rule
from . import running
from .building import trainable
from .running import Mode
from .slopes import Slopes
from .trial import Trial, descend

_NO_PARAMETERS = "the module has no trainable parameter, or no floating output"
_ROUNDS = 4
_STEPS = 4


@rule(
    "Every trainable parameter gets a gradient that is finite, and not zero throughout.",
    remedy="Use the parameter in forward, with no detach(), .data or no_grad on the way, or freeze "
    "it with requires_grad_(False). If only some inputs reach it, add a sample that does. For a "
    "NaN, look for sqrt, log or a division at 0, even in the unused branch of torch.where.",
    idle=_NO_PARAMETERS,
)
def parameters_get_gradients(trial: Trial) -> Findings:
    module = trial.module(as_built=True)
    parameters, reached = trainable(module), set[str]()
    waiting = dict.fromkeys(parameters)
    trials = [trial.but(number=number) for number in range(len(trial.samples))]
    for round_ in range(_ROUNDS):
        for each in trials:
            for mode in (Mode.TRAINING, Mode.EVAL):
                if (gradients := _gradients(each, module, mode, round_)) is None:
                    return None
                if found := _not_finite(gradients):
                    return headed(f"{mode.value}, on sample {each.number + 1}", found)
                reached |= gradients.keys()
                waiting = {k: None for k in waiting if not (k in gradients and gradients[k].any())}
        if not waiting:
            return [] if parameters else None
        # A layer that starts as zeros, as in LoRA, lets gradients through only after a step.
        trials[round_ % len(trials)].train(module, steps=1)
    return [
        Mismatch(name, "its gradient is zero" if name in reached else "no gradient reaches it")
        for name in waiting
    ]


@rule(
    "The gradients are the slopes that finite differences measure.",
    remedy="Check the backward of each autograd.Function, and look for a detach(), .data or "
    "no_grad that cuts a path off. A straight-through estimator needs an exemption.",
    idle="no parameter or input has a derivative, or the outputs vary with no change of input",
)
def gradients_are_right(trial: Trial) -> Findings:
    was_checked = False
    for mode in (Mode.EVAL, Mode.TRAINING):
        slopes = Slopes.in_highest_precision(trial, mode)
        found = slopes.wrong_gradients()
        if found and mode is Mode.TRAINING and slopes.settle():
            found = slopes.wrong_gradients()
        if found:
            return headed(mode.value, found)
        was_checked |= found is not None
        del slopes
    return [] if was_checked else None


@rule(
    "A few steps down the gradient lower a loss on one batch.",
    remedy="Compute from the parameters in every call, and not from a copy or a cache. Create "
    "layers in __init__, and detach any state that one call keeps for the next.",
    idle=_NO_PARAMETERS,
)
def lowers_a_loss(trial: Trial) -> Findings:
    losses: list[float] = []
    # How long a step may be is not known. A trained model of some size needs very short ones.
    for share in (1e-4, 1e-3, 1e-2, 1e-5, 1e-6, 1e-7):
        if share < 1e-6 and not trial.builder.is_large:
            break  # In a small module, the change would be no more than rounding.
        if not (losses := _losses(trial, share)):
            return None
        if losses[-1] < losses[1] < losses[0]:
            return []
    # Running statistics may move the loss more than the steps do, so a run with no steps is made.
    stepped, left_alone = (_losses(trial, 1e-3, takes_steps=each) for each in (True, False))
    if 0 < left_alone[1] - stepped[1] < left_alone[-1] - stepped[-1]:
        return []
    return [Mismatch("", f"at no step size did the loss fall. At the smallest it went {losses}")]


def _gradients(trial: Trial, module: nn.Module, mode: Mode, seed: int) -> Tensors | None:
    mode.enter(module)
    running.allow_backward(module)
    outputs = trial.call(module, trial.sample, seed)
    weights = running.weights_for(outputs, (trial.builder.seed, seed))
    return running.folded_gradients(outputs, weights, trainable(module)) if weights else None


def _not_finite(gradients: Tensors) -> list[Mismatch]:
    """The last parameter comes first: the backward pass takes a NaN from there to the others."""
    names = [name for name, gradient in gradients.items() if not gradient.isfinite().all()]
    return [Mismatch(name, "its gradient has a NaN or an infinity") for name in reversed(names)]


def _losses(trial: Trial, share: float, takes_steps: bool = True) -> list[float]:
    """Returns the squared distance from a fixed target, before each step and after the last."""
    module = trial.module(as_built=True)
    Mode.TRAINING.enter(module)
    targets: Tensors = {}
    losses = []
    for _ in range(_STEPS + 1) if trainable(module) else ():
        with running.TrueEmbeddings():
            outputs = inexact_of(trial.call(module, trial.sample))
        if not (targets := targets or _targets(outputs, (trial.builder.seed, share))):
            return []
        gaps = {k: (widened(outputs[k]) - y).nan_to_num(0, 0, 0) for k, y in targets.items()}
        is_lost = any((widened(outputs[k]).isnan() & ~y.isnan()).any() for k, y in targets.items())
        loss = sum(float(gap.abs().square().sum()) for gap in gaps.values())
        losses.append(torch.nan if is_lost else loss)
        norm = math.sqrt(loss) or 1  # Gradients of about this size fit in every dtype.
        running.backward(
            outputs, {k: placed_like(gap / norm, outputs[k]) for k, gap in gaps.items()}
        )
        descend(module, share * takes_steps)
    return losses


def _targets(outputs: Tensors, seed: object) -> Tensors:
    """Each target is about as far from its output as a typical output is from zero."""
    targets = {}
    for path, weights in running.weights_for(dict(outputs), seed).items():
        y = widened(outputs[path])
        if (sizes := y[y.isfinite()].abs()).numel():
            targets[path] = y + widened(weights).sgn() * (float(sizes.median()) or 1)
    return targets
