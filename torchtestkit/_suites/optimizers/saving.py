"""Rules on an optimizer's state: saving it, copying it, and where it lives."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import torch

from ..._numerics.noise import unequal
from ..._values.compare.mismatch import Mismatch
from ..._values.walk import tensors_in
from ..placement import raise_if_devices_mix
from ..results import says_something
from ..rules import Findings, headed, rule
from ..saved import saved_and_loaded
from .problem import Problem, Run

_BEFORE, _AFTER = 7, 13  # No usual period, such as Lookahead's, divides these.
_DIVERGES = "every parameter becomes NaN, even in a run that is left alone"


@rule(
    "A fresh instance that loads the state dict goes on exactly as the first would have.",
    remedy="Keep all that changes, counts of steps too, in self.state or self.param_groups. "
    "load_state_dict casts floating state to its parameter's dtype: override it to keep another.",
    idle=_DIVERGES,
)
def resuming_is_exact(problem: Problem) -> Findings:
    first, resumed = _under_way(problem), problem.start()
    for old, new in zip(first.parameters, resumed.parameters, strict=True):
        new.detach().copy_(old)
    resumed.optimizer.load_state_dict(saved_and_loaded(first.optimizer.state_dict()))
    resumed.steps = first.steps
    heading = f"resumed after {_BEFORE} steps (actual) differs from never stopped (expected)"
    return _differences_later(heading, resumed)


@rule(
    "A deepcopy goes on exactly as the original would have, and leaves the original alone.",
    remedy="Optimizer copies only defaults, state and param_groups. Keep other attributes there, "
    "or add them in __getstate__.",
    idle=_DIVERGES,
)
def deepcopy_is_exact(problem: Problem) -> Findings:
    original = _under_way(problem)
    copied = Run(problem, *copy.deepcopy((original.parameters, original.optimizer)), original.steps)
    for run, name in ((copied, "the copy"), (original, "after its copy has run, the original")):
        heading = f"{name} (actual) differs from one never copied (expected)"
        if (found := _differences_later(heading, run)) != []:
            return found
    return []


@rule(
    "Each parameter's state is on that parameter's device.",
    remedy="Make state with torch.zeros_like(p), or pass device=p.device.",
)
def state_is_on_its_device(problem: Problem) -> Findings:
    if found := list(_misplaced(problem.start().go(2))):
        return found
    # `meta` stands in for an accelerator, so that a machine without one finds the mistake too.
    runs: list[Run] = []

    def on_meta() -> None:
        runs.append(problem.but(device=torch.device("meta")).start())
        runs[0].go(2)

    try:
        raise_if_devices_mix(on_meta)
    except RuntimeError:
        if not (runs and any(_misplaced(runs[0]))):
            raise
    return [mismatch for run in runs for mismatch in _misplaced(run)]


def _under_way(problem: Problem) -> Run:
    """Returns a run that has taken some steps, and whose learning rate has changed on the way."""
    run = problem.start().go(_BEFORE - 2)
    for group in run.optimizer.param_groups:
        if group.get("lr") is not None:
            group["lr"] = group["lr"] * 0.75
    return run.go(2)


def _differences_later(heading: str, run: Run) -> Findings:
    """Goes on with the run, and compares it with one that nothing has been done to."""
    actual, expected = (each.go(_AFTER).values() for each in (run, _under_way(run.problem)))
    found = headed(heading, unequal(actual, expected, run.problem.exactly))
    return found if found or says_something(expected) else None


def _misplaced(run: Run) -> Iterator[Mismatch]:
    """A single number, such as torch's count of steps, may be on the CPU."""
    for number, parameter in enumerate(run.parameters):
        for path, tensor in tensors_in(run.optimizer.state.get(parameter, {})).items():
            if tensor.device != parameter.device and (tensor.numel() > 1 or not tensor.is_cpu):
                text = f"its state{path} is on {tensor.device}, and itself on {parameter.device}"
                yield Mismatch(run.problem.label(number), text)
