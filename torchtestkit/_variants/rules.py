"""Defines the rules: marks with a condition, and an effect on the variants that meet it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch

from .attach import Mark
from .variant import Variant


def torch_matches(specifier: str) -> bool:
    """Whether torch's release number satisfies `specifier`.

    Suffixes are ignored, because by PEP 440 a 2.9 nightly would sort below 2.9.
    """
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    return Version(Version(str(torch.__version__)).base_version) in SpecifierSet(specifier)


@dataclass(frozen=True)
class Where:
    """Describes a condition on a variant. Every field that is given must hold."""

    device: tuple[str, ...] | None = None
    dtype: tuple[torch.dtype, ...] | None = None
    compiled: bool | None = None
    world_size: tuple[int, ...] | None = None
    torch: str | None = None
    when: Callable[[Variant], object] | None = None

    def holds(self, variant: Variant) -> bool:
        return (
            (self.device is None or variant.device in self.device)
            and (self.dtype is None or variant.dtype in self.dtype)
            and (self.compiled is None or variant.compiled == self.compiled)
            and (self.world_size is None or variant.world_size in self.world_size)
            and (self.torch is None or torch_matches(self.torch))
            and (self.when is None or bool(self.when(variant)))
        )

    @property
    def conditions(self) -> int:
        return sum(value is not None for value in vars(self).values())


@dataclass(eq=False)
class Rule(Mark):
    where: Where

    def devices_named(self) -> Sequence[str]:
        return self.where.device or ()


@dataclass(eq=False)
class Skip(Rule):
    reason: str


@dataclass(eq=False)
class Xfail(Rule):
    reason: str
    raises: tuple[type[BaseException], ...] | None = None
    match: re.Pattern[str] | None = None
    fails_a_pass: ClassVar[bool] = True

    def accepts(self, error: BaseException) -> bool:
        """Whether `error` is the expected failure. `SystemExit` counts only if `raises` says so."""
        if self.raises is None and isinstance(error, SystemExit):
            return False
        return (self.raises is None or isinstance(error, self.raises)) and (
            self.match is None or self.match.search(str(error)) is not None
        )


@dataclass(eq=False)
class Tolerance(Rule):
    atol: float | None
    rtol: float | None


@dataclass(eq=False)
class Timeout(Rule):
    seconds: float


@dataclass(eq=False)
class Slow(Rule):
    pass


class Isolated(Mark):
    pass


class Sequential(Mark):
    pass


@dataclass(eq=False)
class Requires(Rule):
    torch_version: str | None
    device_count: int | None
    capability: tuple[int, ...] | None
    dtypes: tuple[torch.dtype, ...]
    memory: int | None
    modules: tuple[str, ...]
    backends: tuple[str, ...]


@dataclass(eq=False)
class Misuse(Mark):
    """Stands for a mark with bad arguments. Its test is an error, and the other tests still run."""

    problem: str
