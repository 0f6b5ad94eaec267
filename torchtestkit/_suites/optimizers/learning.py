"""Rules on where an optimizer's steps lead."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ... import _devices
from ..._compile import explicit
from ..._numerics.noise import beyond_noise, coarsest, unequal
from ..._numerics.numbers import is_half, widened
from ..._numerics.seeds import seed_all
from ..._outcomes.evidence import NOTHING_COMPILED
from ..._values.compare.mismatch import Mismatch, brief, differ
from ..framing import framed
from ..results import Result
from ..rules import Findings, headed, rule
from .problem import Problem, Run

_STEPS = 30
_MOST_ROUNDS = 10  # An optimizer may warm up, or find its own step size, for a while.


@rule(
    "The steps lower a loss, for every parameter.",
    remedy="Subtract the update from each parameter of each group, in place and under no_grad.",
    idle="the steps are too small to change a parameter in this dtype",
)
def lowers_a_loss(problem: Problem) -> Findings:
    if is_half(problem.dtype):
        if (found := _keeps_up_with_float32(problem)) is not None:
            return found
        # The steps may be lost to rounding. If float32 has none either, they are missing.
        return _each_loss_falls(problem.but(dtype=torch.float32)) or None
    return _each_loss_falls(problem)


@rule(
    "Parameters in bfloat16 keep their dtype, stay finite, and learn as far as rounding lets them.",
    remedy="Cast the gradient and the state to one dtype before mixing them, and write the result "
    "into the parameter with copy_ or add_.",
    idle="the device has no bfloat16, or the parameters are complex",
)
def works_in_low_precision(problem: Problem) -> Findings:
    if problem.dtype.is_complex or not _devices.KNOWN[problem.device.type].supports(torch.bfloat16):
        return None
    return headed("in bfloat16", _keeps_up_with_float32(problem.but(dtype=torch.bfloat16)))


@rule(
    "step(closure) calls the closure with autograd on, uses its gradients, and returns its loss.",
    remedy="Start step(self, closure=None) with: if closure is not None: with torch.enable_grad(): "
    "loss = closure(). End it with return loss.",
)
def closure_is_called(problem: Problem) -> Findings:
    run, losses = problem.start().go(2), []

    def closure() -> torch.Tensor:
        losses.append(run.closure())
        return losses[-1]

    run.clear_gradients()
    if run.needs_closure:  # As for SAM, which is given the first gradients.
        run.closure()
    seed_all(problem.seed + run.steps)
    returned = run.optimizer.step(closure)  # type: ignore[arg-type]
    if not losses:
        return [Mismatch("", "the closure was never called")]
    values = [loss.item() for loss in losses]
    if (returned.item() if isinstance(returned, torch.Tensor) else returned) not in values:
        return [Mismatch("", f"step returned {brief(returned)}, and the loss is {values[0]:g}")]
    found = unequal(run.values(), problem.start().go(3).values(), problem.exactly)
    return headed("a step with a closure (actual) differs from a step after backward()", found)


@rule(
    "A compiled step moves the parameters as an eager one does.",
    remedy="Keep what changes from step to step in tensors of the state, and look for a branch on "
    "torch.compiler.is_compiling().",
    idle=f"{NOTHING_COMPILED} in the step",
)
def same_when_compiled(problem: Problem) -> Findings:
    if not (backend := problem.backend):  # Triage is trying the test with nothing compiled.
        return []

    def compiled(run: Run) -> Callable[..., Any]:
        step = explicit.compiled(framed(run.optimizer.step), backend)
        return lambda *closure: step(*map(torch.compiler.disable, closure))

    with explicit.from_scratch() as evidence:
        actual = _moves(problem, [1, 2], compiled)
    found = _unlike(problem, actual, partial(_moves, legs=[1, 2]))
    found = headed("compiled (actual) differs from eager (expected)", found)
    return found if found or evidence.graphs else None


@rule(
    "The steps are those of the reference.",
    remedy="Compare the formulas: bias correction, where eps is added, and whether weight decay "
    "goes through the gradient.",
    idle="the suite has no make_reference",
)
def matches_reference(problem: Problem) -> Findings:
    if problem.reference is None:
        return None
    # Only tiny gradients show where eps is added.
    problem = problem.but(last_scale=1 if is_half(problem.dtype) else 1e-6)
    moves = partial(_moves, legs=[1, 1, 4, 14])
    reference = problem.but(make=problem.reference, name="make_reference()")
    found = _unlike(reference, moves(problem), moves)
    return headed("the optimizer (actual) differs from its reference (expected)", found)


def _each_loss_falls(problem: Problem) -> list[Mismatch]:
    run = problem.but(is_noisy=False).start()
    before = run.losses()
    for _ in range(_MOST_ROUNDS):
        found = [
            Mismatch(
                problem.label(n), f"in {run.steps} steps, its loss went from {old:g} to {new:g}"
            )
            for n, (old, new) in enumerate(zip(before, run.go(_STEPS).losses(), strict=True))
            if not new < old
        ]
        if not found:
            break
    return found


def _moves(
    problem: Problem, legs: list[int], stepper: Callable[[Run], Any] = lambda run: None
) -> Result:
    """Returns how far each parameter has moved after each leg, which is a number of steps."""
    run = problem.start()
    first, step, moves = run.values(), stepper(run), {}
    for steps in legs:
        for label, values in run.go(steps, step).values().items():
            moves[f"the move of {label}, by step {run.steps}"] = widened(values) - widened(
                first[label]
            )
    return moves


def _unlike(problem: Problem, actual: Result, moves: Callable[[Problem], Result]) -> list[Mismatch]:
    return beyond_noise(
        actual,
        moves(problem),
        lambda nudge: moves(problem.but(nudge=nudge)),
        coarsest(problem.dtype),
        problem.options,
    )


def _keeps_up_with_float32(problem: Problem) -> Findings:
    """The yardstick works in float32, and has its parameters rounded after each step."""
    problem = problem.but(is_noisy=False)
    run, yardstick = problem.start(), problem.but(dtype=torch.float32).start()
    before = run.losses()
    _round(yardstick, problem.dtype)
    start = yardstick.losses()
    for _ in range(_STEPS):
        _round(yardstick.go(1), problem.dtype)
    found, can_learn = [], False
    for n, (loss, best) in enumerate(zip(run.go(_STEPS).losses(), yardstick.losses(), strict=True)):
        gain, possible = before[n] - loss, start[n] - best
        can_learn |= possible > 0
        if run.parameters[n].dtype != problem.dtype:
            found.append(differ(problem.label(n), "dtypes", run.parameters[n].dtype, problem.dtype))
        elif not math.isfinite(loss):
            found.append(Mismatch(problem.label(n), "it has a NaN or an infinity"))
        elif possible > before[n] / 1000 and not gain > possible / 4:
            text = f"its loss fell by {gain:.3g}, and with arithmetic in float32 by {possible:.3g}"
            found.append(Mismatch(problem.label(n), text))
    return found if found or can_learn else None


def _round(run: Run, dtype: torch.dtype) -> None:
    for parameter in run.parameters:
        parameter.detach().copy_(parameter.detach().to(dtype))
