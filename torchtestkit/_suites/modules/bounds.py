"""The rule on the memory that a module reads and writes."""

from __future__ import annotations

from functools import partial

import torch

from ..._numerics.bands import Bands
from ..._values.walk import tensors_in
from ..bounds import REMEDY, UNSTEADY, strays
from ..results import Result, inexact_of, shown
from ..rules import Findings, headed, rule
from . import running
from .building import named_tensors, trainable
from .running import Mode
from .trial import Trial


@rule(
    "Nothing is written outside a tensor, and no result depends on memory that is outside one, "
    "or unwritten.",
    remedy=REMEDY,
    idle="the module has no dense tensor, or draws random numbers that no seed repeats",
)
def stays_in_bounds(trial: Trial) -> Findings:
    # A gradient that is only rounding, as a bias's is before a norm, varies with atomics' order.
    noise = min(16 * torch.finfo(trial.precision).eps, 1 / 16)
    verdict: Findings = None
    # `trial.steady_modes` would take a module that reads unwritten memory for a random one.
    for mode in (Mode.EVAL, Mode.STEADY):
        found = strays(partial(_between_bands, trial, mode), noise=noise)
        if found and found[0].finding != UNSTEADY:
            return headed(mode.value, found)
        verdict = [] if found == [] else verdict
    return verdict


def _between_bands(trial: Trial, mode: Mode, bands: Bands) -> Result:
    sample, inputs = running.tracking(trial.sample, trial.varied)
    module = trial.module()
    mode.enter(module)
    running.allow_backward(module)
    bands.move_in({shown(k): x for k, x in tensors_in(sample).items()})
    bands.move_in(dict(named_tensors(module)))
    with bands:
        outputs = trial.call(module, sample)
    if bands.were_written():
        return outputs
    result, tensors = running.kept(outputs), {**trainable(module), **inputs}
    weights = running.weights_for(outputs, trial.builder.seed)
    with bands.for_backward(inexact_of(outputs).values()):
        gradients = running.folded_gradients(outputs, weights, tensors)
    return result | running.gradients_by_path(gradients, tensors)
