"""Two values that stand at the same place in a comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..reach import Survey
from .mismatch import Mismatch
from .options import Bounds

NUMBER = (int, float, complex)


@dataclass(slots=True)
class Pair:
    """The two values, and the path to them."""

    actual: Any
    expected: Any
    path: str = ""
    in_object: bool = False
    bounds: Bounds | None = None
    """The bounds of the tensor whose elements these are, if they are compared with Python's."""
    strict: bool = False
    """Whether Python's numbers and containers must match as they do for `==`."""
    survey: Survey = field(default_factory=Survey)
    """What the whole comparison knows about where its tensors are."""

    def below(self, step: str, actual: Any, expected: Any) -> Pair:
        path = self.path + step
        return Pair(actual, expected, path, self.in_object, self.bounds, self.strict, self.survey)

    def strictly(self) -> Pair:
        return replace(self, strict=True)


Steps = Iterator[Mismatch | Pair]
"""What comparing one pair leads to: mismatches, and pairs of parts that are still to compare."""
