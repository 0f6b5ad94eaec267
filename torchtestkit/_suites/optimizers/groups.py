"""Rules on which parameters an optimizer moves, and by whose settings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..._numerics.noise import unequal
from ..._numerics.numbers import is_half, widened
from ..._values.compare.mismatch import Mismatch
from ..rules import Findings, headed, rule
from .problem import Problem, Run

_STEPS = 10
_NOTICEABLE = 0.05
_NEARLY_ZERO = 1e-9
_NO_RATE = "the optimizer's groups have no learning rate"

# For each common setting, how to get another value that is as valid.
_CHANGES: dict[str, Callable[[Any], Any]] = {
    "weight_decay": lambda decay: decay + 0.5,
    "momentum": lambda momentum: momentum / 2,
    "betas": lambda betas: tuple(beta and beta / 2 for beta in betas),
    "maximize": lambda is_on: not is_on,
    # It is larger than any gradient here, since some optimizers use it only as a lower bound.
    "eps": lambda eps: eps + 100 if isinstance(eps, float) else eps,
}


def _confirmed_in_float32(check: Callable[[Problem], Findings]) -> Callable[[Problem], Findings]:
    """In half precision, rounding alone can hide a step. So only what float32 shows too counts."""

    @functools.wraps(check)
    def confirmed(problem: Problem) -> Findings:
        found = check(problem)
        return (
            check(problem.but(dtype=torch.float32)) if found and is_half(problem.dtype) else found
        )

    return confirmed


@rule(
    "Each parameter group is stepped with its own settings.",
    remedy='Loop over self.param_groups, and read group["lr"] and the others there, not from self '
    "or self.defaults. A setting of 0 is a value too, so do not test it with `or`.",
    idle=_NO_RATE,
)
@_confirmed_in_float32
def groups_are_obeyed(problem: Problem) -> Findings:
    halves = _halves(problem)

    def run_with(*indices: int, **settings: Any) -> Run:
        def grouped(parameters: list[nn.Parameter]) -> list[Any]:
            groups = [{"params": [parameters[n] for n in half]} for half in halves]
            for index in indices:
                groups[index] |= settings
            return groups

        return problem.start(grouped).go(_STEPS)

    if (rate := _rate(problem)) is None:
        return None
    usual = run_with(0)
    for index, (own, others) in enumerate([halves, halves[::-1]]):
        slower = run_with(index, lr=rate / 10)
        effect, side_effect = (_effect(slower, usual, half) for half in (own, others))
        if not effect > _NOTICEABLE:
            return [Mismatch(f"group {index}", "a tenth of the lr made no difference")]
        if side_effect > 0.9 * effect:
            return [Mismatch(f"group {1 - index}", f"it follows the lr of group {index}")]
    settings = problem.start().optimizer.param_groups[0]
    for key in filter(lambda key: settings.get(key) is not None, _CHANGES):
        if (changed := _CHANGES[key](settings[key])) == settings[key]:
            continue
        change = {key: changed}
        if not _effect(run_with(1, **change), usual, halves[1]):
            return [Mismatch("group 1", f"{key}={changed!r} made no difference")]
        alone, both = (_effect(run_with(*n, **change), usual, halves[0]) for n in ([0], [0, 1]))
        if both and not alone:
            return [Mismatch("group 0", f"it follows the {key} of group 1")]
    for key in filter(settings.get, ("lr", "weight_decay")):
        zero, tiny = (run_with(1, **{key: settings[key] * x}) for x in (0, _NEARLY_ZERO))
        if _distance(zero, usual, halves[1]) < _distance(zero, tiny, halves[1]) / 2:
            return [Mismatch("group 1", f"{key}=0 acts as {key}={settings[key]!r} does")]
    return []


@rule(
    "A group that is added later is stepped too, with its own learning rate.",
    remedy="Read self.param_groups in every step, and make a parameter's state when the step first "
    "meets it, not in __init__.",
    idle=_NO_RATE,
)
@_confirmed_in_float32
def added_group_is_obeyed(problem: Problem) -> Findings:
    early, late = _halves(problem)

    def run_with(**settings: Any) -> Run:
        run = problem.start(lambda parameters: [parameters[n] for n in early]).go(3)
        run.optimizer.add_param_group({"params": [run.parameters[n] for n in late], **settings})
        return run.go(_STEPS)

    if (rate := _rate(problem)) is None:
        return None
    usual = run_with()
    if found := _unmoved(usual, late):
        return headed("a group was added after 3 steps", found)
    if not _effect(run_with(lr=rate / 10), usual, late) > _NOTICEABLE:
        return [Mismatch("the added group", "a tenth of the lr made no difference")]
    return []


@rule(
    "The learning rate that a scheduler sets is obeyed.",
    remedy='Read group["lr"] in every step, for weight decay too, and keep no copy of it. A rate '
    "of 0 is a value too, so do not test it with `or`.",
    idle=_NO_RATE,
)
@_confirmed_in_float32
def scheduler_is_obeyed(problem: Problem) -> Findings:
    if _rate(problem) is None:
        return None
    slower, usual = (_scheduled(problem, {2: factor}, 2 + _STEPS) for factor in (0.1, 1))
    found = [
        Mismatch(problem.label(n), "a tenth of the lr, from step 3 on, made no difference")
        for n in range(len(problem.shapes))
        if not _effect(slower, usual, [n]) > _NOTICEABLE
    ]
    return found or _late_rate(problem) or _zero_rate(problem) or _decay_at_first_rate(problem)


def _scheduled(problem: Problem, factors: Mapping[int, float], steps: int, **settings: Any) -> Run:
    """Takes steps under a scheduler. Each factor on the lr holds after its number of steps."""

    def factor(step: int) -> float:
        return factors.get(max((start for start in factors if start <= step), default=0), 1)

    run = problem.start((lambda each: [{"params": each, **settings}]) if settings else list)
    scheduler = torch.optim.lr_scheduler.LambdaLR(run.optimizer, factor)
    for _ in range(steps):
        run.go(1)
        scheduler.step()
    return run


def _late_rate(problem: Problem) -> list[Mismatch]:
    """Finds a copy of the lr that is renewed only now and then. ASGD is rightly one step late."""
    before, low = (_scheduled(problem, {2: 0.5}, steps) for steps in (7, 9))
    raised = _scheduled(problem, {2: 0.5, 7: 1}, 9)
    return [
        Mismatch(problem.label(n), "twice the lr, from step 8 on, made no difference by step 9")
        for n in range(len(problem.shapes))
        if _distance(low, before, [n]) and not _distance(raised, low, [n])
    ]


def _zero_rate(problem: Problem) -> list[Mismatch]:
    """A warm-up starts at 0, and many schedules end there. Momentum may rightly carry on."""
    zero, tiny, usual = (_scheduled(problem, {2: x}, 2 + _STEPS) for x in (0, _NEARLY_ZERO, 1))
    everyone = range(len(problem.shapes))
    if _distance(zero, usual, everyone) < _distance(zero, tiny, everyone) / 2:
        return [Mismatch("", "an lr of 0, from step 3 on, acts as the first lr does")]
    return []


def _decay_at_first_rate(problem: Problem) -> list[Mismatch]:
    """Finds a weight decay that goes on at the first lr. One that uses no lr at all is a choice."""
    settings = problem.start().optimizer.param_groups[0]
    if settings.get("weight_decay") is None:
        return []

    def kept(decay: float) -> float:
        """Returns how much of the parameters' norm is left after some steps with almost no lr."""
        runs = (_scheduled(problem, {2: _NEARLY_ZERO}, n, weight_decay=decay) for n in (4, 14))
        early, late = (sum(float(widened(x).norm()) for x in run.parameters) for run in runs)
        return late / early if early else 1

    rate = float(settings["lr"])
    lost, at_first_rate = kept(0) - kept(0.5), 1 - (1 - min(1, rate / 2)) ** 10
    if math.isclose(lost, at_first_rate, rel_tol=0.25):
        return [Mismatch("", f"weight decay keeps the first lr, {rate:g}, after it has changed")]
    return []


@rule(
    "A parameter whose gradient is None is left alone, and the others are stepped.",
    remedy="Start the loop over the parameters with: if p.grad is None: continue. Weight decay and "
    "momentum come after that.",
)
@_confirmed_in_float32
def none_gradients_are_skipped(problem: Problem) -> Findings:
    run, everyone = problem.start(), range(len(problem.shapes))
    run.idle = frozenset([0])
    if found := _moved_in(run, [0]) or _unmoved(run, everyone[1:]):
        return headed("parameter 0 has never had a gradient", found)
    run.idle = frozenset([1])
    if found := _moved_in(run, [1]) or _unmoved(run, [0]):
        return headed("now parameter 0 has gradients, and parameter 1 has none any more", found)
    return []


@rule(
    "A frozen parameter is left alone, and the others are stepped.",
    remedy="Skip a parameter whose grad is None, and do not take requires_grad for granted.",
)
@_confirmed_in_float32
def frozen_parameters_are_skipped(problem: Problem) -> Findings:
    run = problem.start(lambda parameters: [parameters[0].requires_grad_(False), *parameters[1:]])
    found = _moved_in(run, [0]) or _unmoved(run, range(1, len(problem.shapes)))
    return headed("parameter 0 is frozen", found)


def _halves(problem: Problem) -> tuple[range, range]:
    count = len(problem.shapes)
    return range(count // 2), range(count // 2, count)


def _rate(problem: Problem) -> Any:
    return problem.start().optimizer.param_groups[0].get("lr")


def _effect(changed: Run, usual: Run, numbers: Sequence[int]) -> float:
    """Returns how far apart two runs have ended, as a share of the way that the usual one went."""
    first = usual.problem.first_values
    way = sum(float((widened(first(n)) - widened(usual.parameters[n])).norm()) for n in numbers)
    return _distance(changed, usual, numbers) / way if way else 0


def _distance(one: Run, other: Run, numbers: Iterable[int]) -> float:
    pairs = ((one.parameters[n], other.parameters[n]) for n in numbers)
    return sum(float((widened(a) - widened(b)).norm()) for a, b in pairs)


def _moved_in(run: Run, numbers: list[int]) -> list[Mismatch]:
    """Takes some steps, and returns how they changed the parameters that should have stayed."""
    before = run.values(numbers)
    return unequal(run.go(_STEPS).values(numbers), before, run.problem.exactly)


def _unmoved(run: Run, numbers: Iterable[int]) -> list[Mismatch]:
    return [
        Mismatch(run.problem.label(n), "it has gradients, and has not moved")
        for n in numbers
        if torch.equal(run.parameters[n], run.problem.first_values(n))
    ]
