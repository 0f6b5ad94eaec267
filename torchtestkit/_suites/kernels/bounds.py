"""Runs a kernel between bands, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch

from ..._numerics.bands import Bands
from ..._numerics.derivatives import incoming
from ..._numerics.numbers import weights_like
from ..._numerics.seeds import generator_for, seed_all
from ..._values.copies import copy_tensors, map_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..bounds import POISONS, strays
from ..operators.trial import Trial
from ..results import Result, gradient_by, inexact_of, shown
from ..rules import Findings


def stays_in_bounds(trial: Trial, poisons: Sequence[float] = POISONS) -> Findings:
    return strays(partial(_between_bands, trial), poisons)


def _between_bands(trial: Trial, bands: Bands) -> Result:
    sample = copy_tensors(trial.op.sample)
    names = {id(x): shown(path) for path, x in reversed(tensors_in(sample).items())}
    sample = map_tensors(lambda x: bands.around(x, names[id(x)]), sample)
    tensors = tensors_in(sample)
    varied = {k: tensors[k].requires_grad_() for k in trial.varied if is_plain(tensors[k])}
    seed_all(0)
    with bands, torch.enable_grad():
        result = trial.op.result_on(sample)
    outputs = {path: y for path, y in inexact_of(result).items() if y.requires_grad}
    if not (outputs and varied) or bands.were_written():
        return result
    weights = incoming({k: weights_like(y, generator_for(k)) for k, y in outputs.items()})
    given = [bands.around(weight, name) for name, weight in weights.items()]
    with bands.for_backward(outputs.values()):
        gradients = torch.autograd.grad(
            list(outputs.values()), list(varied.values()), given, allow_unused=True
        )
    return result | dict(zip(map(gradient_by, varied), gradients, strict=True))
