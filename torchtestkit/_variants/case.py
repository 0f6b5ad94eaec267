"""A test as it was written, and one runnable variant of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from .attach import Mark
from .axes import Compilation
from .rules import Isolated, Rule, Sequential
from .variant import Variant

M = TypeVar("M", bound=Mark)
R = TypeVar("R", bound=Rule)


@dataclass(frozen=True)
class Source:
    """A test method with every mark that applies to it."""

    owner: str
    name: str
    function: Callable[..., Any]
    levels: Sequence[Sequence[Mark]]
    """The method's marks, then those of its class and of each base."""
    device_rules: Sequence[Rule] = ()
    """What registered devices add, each rule for its own device's variants."""
    is_amended: bool = False
    """Whether `function` was made for one case, and so is not what the class holds."""

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    @cached_property
    def marks(self) -> tuple[Mark, ...]:
        return tuple(mark for level in self.levels for mark in level)

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """In order of precedence: a device's, the nearest level, then the most conditions."""
        return tuple(
            rule
            for level in (self.device_rules, *self.levels)
            for rule in sorted(
                (mark for mark in level if isinstance(mark, Rule)),
                key=lambda rule: -rule.where.conditions,
            )
        )

    def nearest(self, kind: type[M]) -> M | None:
        return next((mark for mark in self.marks if isinstance(mark, kind)), None)

    @cached_property
    def is_isolated(self) -> bool:
        return self.nearest(Isolated) is not None

    @property
    def is_sequential(self) -> bool:
        return self.nearest(Sequential) is not None

    @property
    def must_compile(self) -> bool:
        compilation = self.nearest(Compilation)
        return compilation is not None and compilation.always


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a source has no variants. It gets one case that says so, and never vanishes."""

    text: str
    is_error: bool
    yields_to_skip: bool = False


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    variant: Variant
    source: Source
    keywords: tuple[str, ...] = ()
    """Which of `device`, `dtype` and the parameters the body takes."""
    obstacle: Obstacle | None = None
    known_patterns: tuple[str, ...] = ()
    """The patterns in the known-failures file that match this case, for the journal."""

    @property
    def runs_in_children(self) -> bool:
        """Whether it runs in processes of its own, and not in the runner's."""
        return self.variant.world_size is not None or self.source.is_isolated

    def rules(self, kind: type[R]) -> list[R]:
        """The rules of one kind that hold here. Conditions are asked now, not at collection."""
        return [
            rule
            for rule in self.source.rules
            if isinstance(rule, kind) and rule.where.holds(self.variant)
        ]
