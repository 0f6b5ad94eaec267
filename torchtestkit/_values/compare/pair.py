"""Two values that stand at the same place in a comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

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

    def below(self, step: str, actual: Any, expected: Any) -> Pair:
        return Pair(actual, expected, self.path + step, self.in_object, self.bounds)


Steps = Iterator[Mismatch | Pair]
"""What comparing one pair leads to: mismatches, and pairs of parts that are still to compare."""
