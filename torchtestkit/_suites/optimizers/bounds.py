"""The rule on the memory that an optimizer reads and writes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..._numerics.bands import Bands
from ..bounds import REMEDY, strays
from ..results import Result
from ..rules import Findings, rule
from .problem import Problem


@rule(
    "Nothing is written outside a tensor, and no step depends on memory that is outside one, "
    "or unwritten.",
    remedy=REMEDY,
)
def stays_in_bounds(problem: Problem) -> Findings:
    return strays(partial(_between_bands, problem))


def _between_bands(problem: Problem, bands: Bands) -> Result:
    bands.phase = "constructor"
    with bands:
        run = problem.start()
    bands.phase = "step"
    parameters = {problem.label(n): x for n, x in enumerate(run.parameters)}
    bands.move_in(parameters)

    def step(*closure: Callable[[], float]) -> None:
        gradients = {f"the gradient of {k}": x.grad for k, x in parameters.items()}
        bands.move_in({k: x for k, x in gradients.items() if x is not None})
        with bands:
            run.optimizer.step(*closure)

    return run.go(3, step).values()
