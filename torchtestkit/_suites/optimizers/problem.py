"""The problem that an optimizer is tried on: a few parameters, each in a bowl around a target."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ..._base.errors import UsageError
from ..._numerics.noise import Nudge
from ..._numerics.numbers import widened
from ..._numerics.seeds import generator_for, seed_all
from ..._values.compare import Options
from ..._values.outlines import short_name

Make = Callable[[list[Any]], Any]
"""Makes an optimizer from a list of parameters, or of groups."""

MIXED = ((6, 4), (4,), (3, 5), (2, 3, 2, 2))
MATRICES = ((6, 4), (4, 4), (3, 5), (2, 7))

# The size of the gradients in successive steps. It must fall too, or a running maximum is idle.
_SIZES = (1, 0.5, 1, 0.01, 0.7, 0.01, 0.3)


@dataclass(frozen=True)
class Problem:
    """An optimizer under test, and the parameters that it is to be given."""

    make: Make
    name: str
    """What failures call `make`."""
    shapes: Sequence[Sequence[int]]
    device: torch.device
    dtype: torch.dtype
    seed: int
    options: Options
    exactly: Options
    """The options for results that should not differ at all."""
    sparse_gradients: bool = False
    needs_closure: bool = False
    reference: Make | None = None
    backend: str | None = None
    is_noisy: bool = True
    """Whether each step has other targets, as each batch of data would."""
    last_scale: float = 1
    """A factor on the last parameter's loss."""
    nudge: Nudge | None = None
    """If set, it moves the targets and the starting values."""

    _bowls: dict[object, Any] = field(default_factory=dict, init=False)

    def where(self, error: Exception | None) -> str:
        shapes = ", ".join(str(list(shape)) for shape in self.shapes)
        return f"With {short_name(self.dtype)} parameters of the shapes {shapes}"

    def but(self, **changes: Any) -> Problem:
        return replace(self, **changes)

    def label(self, number: int) -> str:
        return f"parameter {number}, of shape {list(self.shapes[number])}"

    def start(self, grouped: Callable[[list[nn.Parameter]], list[Any]] = list) -> Run:
        """Makes new parameters and their optimizer, which is given `grouped(parameters)`."""
        parameters = [nn.Parameter(self.first_values(n)) for n in range(len(self.shapes))]
        seed_all(self.seed)
        optimizer = self.make(grouped(parameters))
        if not callable(getattr(optimizer, "step", None)):
            raise UsageError(
                f"{self.name} gave {type(optimizer).__name__}, which has no step(). "
                "Write def make_optimizer(self, params): return MyOptimizer(params, lr=0.01)."
            )
        return Run(self, parameters, optimizer)

    def first_values(self, number: int) -> torch.Tensor:
        """Their sizes go down to 0.001, so that even in half precision a small step moves some."""
        return self._placed(self._signs(number) * 0.5 * 500 ** -self._drawn(number, "size"), number)

    def bowl(self, number: int, step: int | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns each element's target and curvature, at a step or without noise.

        The target lies beyond the start as seen from zero, so weight decay alone raises the loss.
        """
        if (number, step) not in self._bowls:
            self._bowls[number, step] = self._new_bowl(number, step)
        return self._bowls[number, step]  # type: ignore[no-any-return]

    def _new_bowl(self, number: int, step: int | None) -> tuple[torch.Tensor, torch.Tensor]:
        target = self._signs(number) * (1 + self._drawn(number, "target"))
        curvature = (1 + self._drawn(number, "curvature")) / 2
        if self.is_noisy and step is not None:
            target = target * torch.where(self._drawn(number, step) < 0.3, -1, 1)
            curvature = curvature * _SIZES[step % len(_SIZES)]
        scale = self.last_scale if number == len(self.shapes) - 1 else 1
        return self._placed(target, number), self._placed(scale * curvature, number).real

    def _signs(self, number: int) -> torch.Tensor:
        turns = self._drawn(number, "sign")
        return torch.exp(2j * torch.pi * turns) if self.dtype.is_complex else (turns - 0.5).sign()

    def _drawn(self, number: int, what: object) -> torch.Tensor:
        generator = generator_for(self.seed, number, what)
        shape = tuple(self.shapes[number])
        return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")

    def _placed(self, values: torch.Tensor, number: int) -> torch.Tensor:
        values = values.to(self.dtype)
        if self.nudge is not None:
            self.nudge.move(values, str(number))
        return values.to(self.device)


@dataclass
class Run:
    """An optimizer at work on its parameters."""

    problem: Problem
    parameters: list[nn.Parameter]
    optimizer: Optimizer
    steps: int = 0
    idle: frozenset[int] = frozenset()
    """The numbers of the parameters that the loss leaves out, so that they get no gradient."""

    def closure(self) -> torch.Tensor:
        """Gives the parameters the gradients of this step's loss, and returns that loss."""
        self.clear_gradients()
        loss = torch.zeros((), device=self.problem.device)
        for number, parameter in enumerate(self.parameters):
            if number not in self.idle:
                target, curvature = self.problem.bowl(number, self.steps)
                loss = loss + (curvature * (parameter - target).abs().square()).sum() / 2
        loss.backward()
        for parameter in self.parameters if self.problem.sparse_gradients else ():
            parameter.grad = None if parameter.grad is None else parameter.grad.to_sparse(1)
        return loss

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def go(self, steps: int, step: Callable[..., Any] | None = None) -> Run:
        """Takes steps, with `step` in place of the optimizer's method if it is given."""
        take: Callable[..., Any] = step or self.optimizer.step
        for _ in range(steps):
            seed_all(self.problem.seed + self.steps)
            self.closure()
            if self.needs_closure:
                take(self.closure)
            else:
                take()
            self.steps += 1
        return self

    @property
    def needs_closure(self) -> bool:
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        return self.problem.needs_closure or (
            closure is not None and closure.default is closure.empty
        )

    def values(self, numbers: Iterable[int] | None = None) -> dict[str, torch.Tensor]:
        """Returns copies of the parameters, by the labels that failures show."""
        numbers = range(len(self.parameters)) if numbers is None else numbers
        return {self.problem.label(n): self.parameters[n].detach().clone() for n in numbers}

    def losses(self) -> list[float]:
        """Returns each parameter's share of the loss without noise."""
        bowls = (map(widened, self.problem.bowl(n, None)) for n in range(len(self.parameters)))
        return [
            float((curvature * (widened(parameter) - target).abs().square()).sum() / 2)
            for parameter, (target, curvature) in zip(self.parameters, bowls, strict=True)
        ]
