"""Defines `Source`, a test as it was written, and `Case`, a source in one variant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .attach import Mark
from .axes import Compilation
from .rules import Isolated, Rule, Sequential
from .variant import Variant

M = TypeVar("M", bound=Mark)
R = TypeVar("R", bound=Rule)


@dataclass(frozen=True)
class Source:
    """Holds a test method as it was written, with every mark that applies to it."""

    owner: str
    name: str
    function: Callable[..., Any]
    levels: Sequence[Sequence[Mark]]
    """The method's own marks come first, then the marks of its class and of each base."""
    device_rules: Sequence[Rule] = ()
    """Registered devices add these rules, each for the variants on its own device."""
    is_amended: bool = False
    """Whether `function` was made for one case, and so is not what the class holds."""
    is_adopted: bool = False
    """Whether the test knows nothing of the kit, and only `TORCHTESTKIT_ADOPT` brings it here."""

    marks: tuple[Mark, ...] = field(init=False)
    rules: tuple[Rule, ...] = field(init=False)
    """The rules in order: a device's first, then by nearest level, then by most conditions."""
    is_isolated: bool = field(init=False)

    def __post_init__(self) -> None:
        marks = tuple(mark for level in self.levels for mark in level)
        rules = tuple(
            rule
            for level in (self.device_rules, *self.levels)
            for rule in sorted(
                (mark for mark in level if isinstance(mark, Rule)),
                key=lambda rule: -rule.where.conditions,
            )
        )
        is_isolated = any(isinstance(mark, Isolated) for mark in marks)
        vars(self).update(marks=marks, rules=rules, is_isolated=is_isolated)  # It is frozen.

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    def nearest(self, kind: type[M]) -> M | None:
        return next((mark for mark in self.marks if isinstance(mark, kind)), None)

    @property
    def is_sequential(self) -> bool:
        return self.nearest(Sequential) is not None

    @property
    def must_compile(self) -> bool:
        compilation = self.nearest(Compilation)
        return compilation is not None and compilation.always


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Says why a source has no variants. The source gets one case to say so, and never vanishes."""

    text: str
    is_error: bool
    yields_to_skip: bool = False


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    variant: Variant
    source: Source
    keywords: tuple[str, ...] = ()
    """The body takes these keywords, out of the parameters and the fields of its variant."""
    obstacle: Obstacle | None = None
    known_patterns: tuple[str, ...] = ()
    """These patterns of the known-failures file match this case. The journal records them."""
    fixtures: tuple[str, ...] = ()
    """The test cannot run without these fixtures, which only pytest can supply."""
    pytest_marks: tuple[Any, ...] = ()
    """These are the marks of each `pytest.param` that this case was made from."""

    @property
    def runs_in_children(self) -> bool:
        """Whether this case runs in processes of its own, and not in the runner's process."""
        return self.variant.world_size is not None or self.source.is_isolated

    def rules(self, kind: type[R]) -> list[R]:
        """Returns the rules of `kind` whose conditions hold now, rather than at collection."""
        if not self.source.rules:
            return []
        return [
            rule
            for rule in self.source.rules
            if isinstance(rule, kind) and rule.where.holds(self.variant)
        ]
