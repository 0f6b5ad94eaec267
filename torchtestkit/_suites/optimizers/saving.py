"""Rules on an optimizer's state: saving it, copying it, and where it lives."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterator

import torch

from ..._numerics.noise import unequal
from ..._values.compare.mismatch import Mismatch
from ..._values.walk import leaves, tensors_in
from ..placement import raise_if_devices_mix
from ..results import Result, changes, says_something
from ..rules import Findings, headed, rule
from ..saved import saved_and_loaded
from .problem import Problem, Run

_BEFORE, _AFTER = 7, 13  # No usual period, such as Lookahead's, divides these.
_MUCH_LATER = 1000
_DIVERGES = "every parameter becomes NaN, even in a run that is left alone"


@rule(
    "An instance that loads the state dict goes on exactly as the first would have.",
    remedy="Keep all that changes, counts of steps too, in self.state or self.param_groups. "
    "load_state_dict casts floating state to its parameter's dtype: override it to keep another.",
    idle=_DIVERGES,
)
def resuming_is_exact(problem: Problem) -> Findings:
    first = _under_way(problem)
    resumed = _loaded(first, problem.start())
    heading = f"resumed after {_BEFORE} steps (actual) differs from never stopped (expected)"
    if lost := _not_restored(resumed, first):
        heading += f", and the state dict does not restore its {', '.join(lost[:5])}"
    if (found := _differences_later(heading, resumed)) != []:
        return found
    # A cache has filled again by now. A count has not, and may matter only much later.
    if lost and _not_restored(resumed, _gone_on(first, _AFTER)):
        resumed = _loaded(_under_way(problem), problem.start())
        found = _differences_later(heading, resumed, _MUCH_LATER)
    heading = "one that had taken steps before it loaded (actual) differs from one never stopped"
    reloaded = _loaded(_under_way(problem), problem.start().go(3))
    return found or _differences_later(heading, reloaded) or []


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
    return _slowed(problem.start().go(_BEFORE - 2)).go(2)


def _slowed(run: Run) -> Run:
    for group in run.optimizer.param_groups:
        if group.get("lr") is not None:
            group["lr"] = group["lr"] * 0.75
    return run


def _loaded(source: Run, target: Run) -> Run:
    """Gives `target` the parameters and the state dict of `source`."""
    for old, new in zip(source.parameters, target.parameters, strict=True):
        new.detach().copy_(old)
    target.optimizer.load_state_dict(saved_and_loaded(source.optimizer.state_dict()))
    target.steps = source.steps
    return target


def _not_restored(resumed: Run, never_stopped: Run) -> list[str]:
    """Names the attributes that differ. What loading has added, such as a default, is no loss."""
    expected = _loose_state(never_stopped)
    return [path for path in changes(_loose_state(resumed), expected) if path in expected]


def _loose_state(run: Run) -> Result:
    """Returns the numbers and tensors in the attributes that torch's own state dict leaves out."""
    return {
        name + path: leaf
        for name, part in vars(run.optimizer).items()
        if name not in ("state", "param_groups")
        for path, leaf in leaves(part, everything=True)
        if isinstance(leaf, torch.Tensor | numbers.Number)
    }


def _gone_on(run: Run, steps: int) -> Run:
    """The learning rate changes once more, since loading replaces groups that a wrapper shares."""
    return _slowed(run.go(2)).go(steps - 2)


def _differences_later(heading: str, run: Run, steps: int = _AFTER) -> Findings:
    """Goes on with the run, and compares it with one that nothing has been done to."""
    actual, expected = (_gone_on(x, steps).values() for x in (run, _under_way(run.problem)))
    found = headed(
        f"{steps:,} steps later, {heading}", unequal(actual, expected, run.problem.exactly)
    )
    return found if found or says_something(expected) else None


def _misplaced(run: Run) -> Iterator[Mismatch]:
    """A single number, such as torch's count of steps, may be on the CPU."""
    for number, parameter in enumerate(run.parameters):
        for path, tensor in tensors_in(run.optimizer.state.get(parameter, {})).items():
            if tensor.device != parameter.device and (tensor.numel() > 1 or not tensor.is_cpu):
                text = f"its state{path} is on {tensor.device}, and itself on {parameter.device}"
                yield Mismatch(run.problem.label(number), text)
