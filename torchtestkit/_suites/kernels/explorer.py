"""Tries a kernel on edge samples, and shrinks the first that fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..._values.compare.mismatch import Mismatch
from ..bounds import POISONS
from ..operators.trial import Trial
from ..rules import Findings
from ..sample import Sample
from . import edges
from .bounds import stays_in_bounds
from .edges import Edge

Derive = Callable[[Sample], Iterable[Edge]]

_SMALLER = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 1024, 2048)


@dataclass(frozen=True)
class Failure:
    edge: Edge
    found: list[Mismatch]
    error: Exception | None = None


@dataclass(frozen=True)
class Explorer:
    samples: Sequence[Sample]
    trial_for: Callable[[Sample], Trial]
    precondition: Callable[[Sample], bool]

    def first_failure(self, derive: Derive) -> Failure | bool:
        """Returns the first failure, shrunk. With none, it says whether an edge was tried."""
        was_tried = False
        for edge in self._derived(derive):
            if trial := next(filter(None, map(self._accepted, self._near(edge))), None):
                was_tried = True
                if failure := _failure(*trial):
                    return self._shrunk(failure)
        return was_tried

    def left_out(self) -> list[str]:
        """Describes the edges that the precondition refuses."""
        both = [*self._derived(edges.with_edge_sizes), *self._derived(edges.with_edge_values)]
        return list({str(edge): None for edge in both if not self.precondition(edge.sample())})

    def _derived(self, derive: Derive) -> Iterator[Edge]:
        sources = {edges.outline(x): x for x in reversed(self.samples) if edges.can_derive_from(x)}
        for source in reversed(sources.values()):
            yield from (edge for edge in derive(source) if not edge.is_too_large)

    def _near(self, edge: Edge) -> Iterator[Edge]:
        """Yields the edge or, if the precondition refuses it, the next round sizes that pass."""
        for multiple in (1, 2, 4, 8, 16, 32, 64, 128) if edge.sizes else (1,):
            sizes = {old: -(-new // multiple) * multiple for old, new in edge.sizes.items()}
            if self.precondition((near := replace(edge, sizes=sizes)).sample()):
                yield near
                return

    def _accepted(self, edge: Edge) -> tuple[Edge, Trial] | None:
        """Returns the edge in a form that the reference accepts, and its trial."""
        for form in (edge, replace(edge, integers_follow=not edge.integers_follow)):
            sample = form.sample()
            if self.precondition(sample) and (trial := self.trial_for(sample)).oracle.accepts():
                return form, trial
        return None

    def _shrunk(self, failure: Failure) -> Failure:
        """Makes each size in turn as small as it can be with the kernel still failing."""
        for old in edges.sizes_in(failure.edge.source):
            now = failure.edge.sizes.get(old, old)
            smaller = (failure.edge.with_size(old, size) for size in _SMALLER if size < now)
            failures = (_failure(*each) for each in filter(None, map(self._accepted, smaller)))
            failure = next(filter(None, failures), failure)
        return failure


def _failure(edge: Edge, trial: Trial) -> Failure | None:
    try:
        found = _findings(edge, trial)
    except Exception as error:
        return Failure(edge, [], error)
    return Failure(edge, found) if found else None


def _findings(edge: Edge, trial: Trial) -> Findings:
    if edge.special:
        kind = edge.special[1]
        return trial.matches_where_defined(keeps_nan=kind == "nan", may_overflow=kind == "huge")
    # The bands come first, since a write outside could end the process without them.
    return stays_in_bounds(trial, POISONS[:1]) or trial.matches_reference() or trial.gradients()
