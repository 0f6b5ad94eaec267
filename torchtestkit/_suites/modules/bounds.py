"""The rule on the memory that a module reads and writes."""

from __future__ import annotations

from functools import partial

import torch

from ..._numerics.bands import Bands
from ..._values.walk import tensors_in
from ..bounds import REMEDY, strays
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
    idle="the module has no dense tensor, or is random even in eval()",
)
def stays_in_bounds(trial: Trial) -> Findings:
    # A gradient that is only rounding, as a bias's is before a norm, varies with atomics' order.
    found, noise = None, min(16 * torch.finfo(trial.precision).eps, 1 / 16)
    for mode in trial.steady_modes:
        if found := strays(partial(_between_bands, trial, mode), noise=noise):
            return headed(mode.value, found)
    return found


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
