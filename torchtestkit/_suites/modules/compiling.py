"""Rules on `torch.compile` and `torch.export`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from ..._compile import backends, dynamo, explicit
from ..._outcomes.evidence import NOTHING_COMPILED
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import replace_tensors
from ..._values.walk import tensors_in
from ..framing import framed
from ..results import Result
from ..rules import Findings, rule
from ..sample import Sample
from . import batches
from .running import Mode
from .trial import Trial, plainly

_SIZES = range(2, 10)


@rule(
    "Compiled, the module gives the same outputs and gradients.",
    remedy="Look for a branch on torch.compiler.is_compiling(), a custom operator whose schema or "
    "fake kernel is wrong, and Python state that forward changes.",
    idle=f"{NOTHING_COMPILED} in the module",
)
def same_when_compiled(trial: Trial) -> Findings:
    if trial.backend == backends.NOT_COMPILED:
        return []
    # Compiling is slow, so only the first sample gets a backward pass.
    calls = [(Mode.EVAL, False)]
    if trial.number == 0:
        calls.append((Mode.STEADY if Mode.STEADY in trial.steady_modes else Mode.EVAL, True))
    with explicit.from_scratch() as evidence:
        for mode, gradients in calls:
            heading = f"{mode.value}, compiled (actual) differs from eager (expected)"
            way = partial(_compiled, mode, gradients)
            if found := trial.compare(heading, way, plainly(mode, gradients=gradients)):
                return found
    return [] if evidence.graphs else None


@rule(
    "Once two batch sizes have been compiled, further ones need no compiling.",
    remedy="Do not loop over the batch, or turn its size into a Python number with int() or a "
    "dict's key. Keep a count of calls in a buffer, and not in an int.",
    idle=f"{batches.NO_BATCH}, or {NOTHING_COMPILED} in the module",
)
def new_batch_sizes_stop_recompiling(trial: Trial) -> Findings:
    if (dims := next(batches.readings(trial, tried_on=range(3)), None)) is None:
        return None
    dynamo.load("eager")
    for mode in [Mode.EVAL] if trial.builder.is_large else [Mode.EVAL, Mode.TRAINING]:
        module, counts = trial.module(), []
        with (
            explicit.from_scratch(),
            explicit.graphs_captured() as graphs,
            dynamo.collecting_recompiles() as reasons,
        ):
            compiled = backends.torch_compile(framed(module), backend="eager")
            for size in _SIZES:
                sample = batches.batch_of(trial.sample, dims, range(size))
                trial.run(module, mode, sample=sample, through=compiled)
                counts.append(len(graphs))
                if len(counts) > 2 and counts[-1] == counts[-3]:
                    break
        if not graphs:
            return None
        if counts[-3] < counts[-2] < counts[-1]:
            text = f"{mode.value}, the batch sizes from 2 to {_SIZES[-1]} took {len(graphs)} graphs"
            return [Mismatch("", "\n  recompiled: ".join([text, *reasons[-2:]]))]
    return []


@rule(
    "torch.export gives a program with the same outputs.",
    remedy="Do not branch on a tensor's values: write torch.where or torch.cond. Do not read "
    "values with item(), tolist() or numpy().",
)
def same_when_exported(trial: Trial) -> Findings:
    def exported(trial: Trial) -> Result:
        module, sample = trial.module().eval(), trial.sample
        flat = _Flat(module, sample)
        program = torch.export.export(flat, flat.arguments(sample), strict=False).module()
        with torch.no_grad():
            return trial.call(lambda: program(*flat.arguments(trial.sample)), Sample())

    def eager(trial: Trial) -> Result:
        flat = _Flat(trial.module().eval(), trial.sample)
        with torch.no_grad():
            return trial.call(lambda: flat(*flat.arguments(trial.sample)), Sample())

    return trial.compare("exported (actual) differs from eager (expected)", exported, eager)


def _compiled(mode: Mode, gradients: bool, trial: Trial) -> Result:
    assert trial.backend is not None
    module = trial.module()
    compiled = explicit.compiled(framed(module), trial.backend)
    return trial.run(module, mode, gradients=gradients, through=compiled)


class _Flat(nn.Module):
    """Takes and returns bare tensors, since `export` knows only the classes that are registered."""

    def __init__(self, module: nn.Module, sample: Sample) -> None:
        super().__init__()
        self.module = module
        places = {id(x): n for n, x in enumerate(self.arguments(sample))}
        paths = {path: places[id(x)] for path, x in tensors_in(sample).items()}
        self.sample_of: Callable[[Sequence[torch.Tensor]], Sample] = lambda given: replace_tensors(
            sample, {path: given[place] for path, place in paths.items()}
        )

    @staticmethod
    def arguments(sample: Sample) -> tuple[torch.Tensor, ...]:
        return tuple({id(x): x for x in tensors_in(sample).values()}.values())

    def forward(self, *given: torch.Tensor) -> object:
        sample = self.sample_of(given)
        returned = self.module(*sample.args, **sample.kwargs)
        return returned if isinstance(returned, torch.Tensor) else tensors_in(returned)
