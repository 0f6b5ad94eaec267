"""What the compiler did in one variant, and the summary of that over a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._base.words import counted
from .events import Event, Kind

NOTHING_COMPILED = "torch.compile captured no computation"

_STANDINGS = ("compiled", "compiled nothing", "known to fail", "failed", "skipped")
_BREAKS_SHOWN = 5


@dataclass
class Evidence:
    """What one variant compiled. Its fields are plain JSON, to travel between processes."""

    graphs: int = 0
    """The number of compiled graphs that compute something."""
    operators: dict[str, int] = field(default_factory=dict)
    """The number of times that each operation is in those graphs, by its name."""
    breaks: dict[str, str] = field(default_factory=dict)
    """The reason for each graph break, by `file:line`. The kit's own are left out."""
    seconds: float = 0.0
    """The time that compiling took."""
    why_none: str = "none of its tensor operations was reached"
    """The reason that a skip gives when `graphs` is 0."""

    def __str__(self) -> str:
        counts = [
            counted(self.graphs, "graph"),
            counted(sum(self.operators.values()), "operator"),
            counted(len(self.breaks), "graph break"),
        ]
        return f"{', '.join(counts)}, {self.seconds:.1f} s"


def standing(verdict: Sequence[Event]) -> str:
    """Returns the column of the summary in which a compiled variant with `verdict` counts."""
    if verdict[0].kind is Kind.EXPECTED_FAILURE:
        return "known to fail"
    if any(event.is_problem or event.kind is Kind.UNEXPECTED_SUCCESS for event in verdict):
        return "failed"
    if verdict[0].reason.startswith(NOTHING_COMPILED):
        return "compiled nothing"
    return "skipped" if verdict[0].kind is Kind.SKIP and not verdict[0].subtest else "compiled"


class Summary:
    """Adds up the evidence of a run's compiled variants, for the lines that end the run."""

    def __init__(self) -> None:
        self._standings = Counter[str]()
        self._graphs, self._seconds = 0, 0.0
        self._breaks: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, standing: str, evidence: Evidence) -> None:
        """Counts one variant, as in `summary.add(standing(verdict), evidence)`."""
        self._standings[standing] += 1
        self._graphs += evidence.graphs
        self._seconds += evidence.seconds
        self._breaks.update(dict.fromkeys(evidence.breaks.values(), 1))
        for place, reason in evidence.breaks.items():
            self._examples[reason] = min(place, self._examples.get(reason, place))

    def merge(self, other: Summary) -> None:
        """Counts the variants of `other` too."""
        self._standings += other._standings
        self._breaks += other._breaks
        self._graphs, self._seconds = self._graphs + other._graphs, self._seconds + other._seconds
        self._examples = other._examples | self._examples

    def lines(self) -> list[str]:
        """Returns the counts and the commonest graph breaks, or nothing if no variant was added."""
        if not self._standings.total():
            return []
        counts = ", ".join(
            f"{count:,} {name}" for name in _STANDINGS if (count := self._standings[name])
        )
        lines = [
            f"Compiled variants: {counts} "
            f"({counted(self._graphs, 'graph')} in {self._seconds:.1f} s)."
        ]
        commonest = sorted(self._breaks.items(), key=lambda pair: (-pair[1], pair[0]))
        lines += ["Commonest graph breaks:"] if commonest else []
        lines += [
            f"  {counted(count, 'variant')}: {reason} ({self._examples[reason]})"
            for reason, count in commonest[:_BREAKS_SHOWN]
        ]
        return lines
