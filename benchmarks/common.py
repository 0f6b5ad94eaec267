"""What the benchmarks share."""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

CLAIMS_FILE = "BENCHMARK_CLAIMS"
"""The variable through which `everything.py` hears of each claim."""


@dataclass(frozen=True)
class Claim:
    """A measured figure that has a target."""

    label: str
    value: float
    at_least: float = float("-inf")
    at_most: float = float("inf")
    unit: str = "x"
    charted: bool = False
    """Whether it says how many times faster the kit is than `torch.testing._internal`."""

    @property
    def holds(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def record(self) -> None:
        if path := os.environ.get(CLAIMS_FILE):
            with open(path, "a") as file:
                print(json.dumps(asdict(self)), file=file)


def machine() -> str:
    return (
        f"torch {importlib.metadata.version('torch')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )


def readable(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def of_rounds(ratios: Sequence[float]) -> tuple[float, str]:
    """Returns the median of the rounds' own ratios, and two cells that give it and their range.

    A machine's speed drifts, and each side's own median may come from a different speed.
    """
    median = statistics.median(ratios)
    return median, f"{median:.3g}x | {min(ratios):.3g}x to {max(ratios):.3g}x"


@contextmanager
def with_bytecode() -> Iterator[dict[str, str]]:
    """An environment in which every side imports from bytecode, once a first run has written it."""
    with tempfile.TemporaryDirectory() as cache:
        yield os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
