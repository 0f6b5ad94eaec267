"""Compares the results of a large sample a few rows at a time, so that it takes little memory.

A reference in float64, with its gradients and its rounding errors, takes twenty times a sample's
memory. Most operators treat the rows along some dimension apart, and their reference can then work
on one part of the rows after another. The operator itself always gets the whole sample.

Parts can only say that all is well. Anything else is left to the comparison of the whole.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from ..._numerics.derivatives import Tensors, nodes_behind
from ..._numerics.numbers import largest, largest_gap, widened
from ..._values.compare.options import EXACT
from ..._values.copies import replace_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..results import Result, inexact_of, says_something, shapes_of
from ..sample import Sample
from .comparison import Comparison
from .oracle import Oracle
from .scale import SHARE, Doubts

LARGE = 1 << 21
"""A sample of more elements is large."""

_MOST_PARTS = 64


def is_large(sample: Sample) -> bool:
    tensors = tensors_in(sample).values()
    return all(map(is_plain, tensors)) and sum(x.numel() for x in tensors) > LARGE


@dataclass(frozen=True)
class Parts:
    """A sample that is cut along a dimension whose rows the reference treats apart."""

    oracle: Oracle
    comparison: Comparison
    size: int
    """How many rows there are."""
    count: int
    """How many parts there are."""
    dims: Mapping[str, int]
    """The dimension of the rows in each input and output, by path. The other inputs are shared."""
    _slack: dict[str, torch.Tensor] = field(default_factory=dict, init=False)
    """How far rounding can move the gradient by each shared input. It is costly, and so is kept."""

    @staticmethod
    def of(oracle: Oracle, comparison: Comparison) -> Parts | None:
        """Finds a cut whose parts give just what the reference gives for the whole sample.

        That is tried in the sample's own dtypes, in which the whole takes little memory.
        """
        if not (cuts := list(_cuts(oracle.as_given.sample))):
            return None
        try:
            whole = oracle.as_given.result()
        except Exception:
            return None
        candidates = (Parts(oracle, comparison, *cut)._confirmed(whole) for cut in cuts)
        return next(filter(None, candidates), None)

    def first_sample(self) -> Sample:
        return next(self._each())[1].as_given.sample

    def have_result(self, actual: Result, expected: Result | None = None) -> bool:
        """Says whether a result is surely as expected. By default, that is the reference's."""
        if not self._fit(actual) or not self._fit(expected or actual):
            return False
        tally = _Tally(self.comparison)
        for rows, oracle in self._each():
            own = self._cut(actual, rows)
            if expected is None:
                right, found = oracle.result, tally.comparison.with_reference(own, oracle)
            else:
                right = self._cut(expected, rows)
                rounding = cache(partial(oracle.rounding, inexact_of(own)))
                found = tally.comparison.results(own, right, rounding)
            if found:
                return False
            tally.add(own, right)
        return tally.settle()

    def have_gradients(
        self, actual: Tensors, weights: Tensors, expected: Tensors | None = None
    ) -> bool:
        """As `have_result`, for gradients. That of a shared input is the sum over the parts."""
        if not self._fit(weights):
            return False
        paths, tally = list(actual), _Tally(self.comparison)
        sums: dict[str, Any] = {path: 0 for path in paths if path not in self.dims}
        own_rows = {path: x for path, x in actual.items() if path not in sums}
        for rows, oracle in self._each():
            own, given = self._cut(own_rows, rows), self._cut(weights, rows)
            if expected is not None:
                right = self._cut(expected, rows)
            elif shapes_of(given) != shapes_of(inexact_of(oracle.result)) or not _is_torchs(
                oracle, paths
            ):
                return False
            else:
                right = dict(oracle.gradients(paths, given))
                sums = {path: total + widened(right[path]) for path, total in sums.items()}
            right = {path: right[path] for path in own}
            rounding = cache(partial(oracle.gradient_rounding, paths, given))
            if own and tally.comparison.gradients(own, right, rounding):
                return False
            tally.add(own, right)
        sums = {path: widened((expected or sums)[path]) for path in sums}
        tally.add({path: actual[path] for path in sums}, sums)
        return self._have_sums(actual, sums, weights) and tally.settle()

    def _have_sums(self, actual: Tensors, sums: Tensors, weights: Tensors) -> bool:
        options, excess = self.comparison.options, {}
        for path, total in sums.items():
            atol, rtol = options.bounds(actual[path].dtype)
            gap = (widened(actual[path]) - total).abs() - atol - rtol * total.abs()
            if not (gap <= 0).all():
                excess[path] = gap
        if not excess or options.override == EXACT:
            return not excess
        if not self._slack:
            self._slack.update(self._rounding_of_sums(list(sums), weights))
        return all((gap <= self._slack[path]).all() for path, gap in excess.items())

    def _rounding_of_sums(self, paths: list[str], weights: Tensors) -> Tensors:
        """The parts' rounding errors are independent, so their squares add up."""
        squares: dict[str, Any] = dict.fromkeys(paths, 0)
        for rows, oracle in self._each():
            rounding = oracle.gradient_rounding(paths, self._cut(weights, rows))
            squares = {path: x + rounding.at_kinks(path) ** 2 for path, x in squares.items()}
        return {path: x**0.5 for path, x in squares.items()}

    def _confirmed(self, whole: Result) -> Parts | None:
        """Returns these parts with the outputs' dimensions, if they add up to the whole result."""
        parts, tally = self, _Tally(self.comparison)
        for rows, oracle in self._each():
            try:
                # A cut may leave an index out of range, which `accepts` finds on the CPU.
                own = oracle.as_given.result() if oracle.accepts() else {}
            except Exception:
                return None
            if parts is self:
                parts = replace(self, dims={**self.dims, **_grown_dims(own, whole)})
            if not parts._fit(whole):
                return None
            right = parts._cut(whole, rows)
            if tally.comparison.results(
                own, right, cache(partial(oracle.rounding, inexact_of(own)))
            ):
                return None
            tally.add(own, right)
        return parts if tally.is_sure() else None

    def _each(self) -> Iterator[tuple[range, Oracle]]:
        """Yields the rows of each part, and the reference's oracle for them."""
        sample = self.oracle.as_given.sample
        tensors = {path: x for path, x in tensors_in(sample).items() if path in self.dims}
        ends = [n * self.size // self.count for n in range(self.count + 1)]
        for rows in itertools.starmap(range, itertools.pairwise(ends)):
            cut = {path: x.clone() for path, x in self._cut(tensors, rows).items()}
            yield rows, self.oracle.on(replace_tensors(sample, tensors_in(sample) | cut))

    def _fit(self, result: Mapping[str, Any]) -> bool:
        """Says whether each tensor of a result has the rows."""
        return all(
            path in self.dims and is_plain(y) and y.shape[self.dims[path] :][:1] == (self.size,)
            for path, y in result.items()
            if isinstance(y, torch.Tensor)
        )

    def _cut(self, values: Mapping[str, Any], rows: range) -> dict[str, Any]:
        return {
            path: x.detach().narrow(self.dims[path], rows.start, len(rows))
            if path in self.dims and isinstance(x, torch.Tensor)
            else x
            for path, x in values.items()
        }


class _Tally:
    """Holds the parts to the scale of the whole, which a part that is all zeros cannot know."""

    def __init__(self, whole: Comparison) -> None:
        self._whole = whole.scale
        self.comparison = replace(whole, scale=replace(whole.scale, doubts=Doubts()))
        """The comparison for parts, whose doubts are kept apart."""
        self._gaps = defaultdict[str, float](float)
        self._peaks = defaultdict[str, float](float)
        self._says_something = False

    def add(self, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        self._says_something = self._says_something or says_something(expected)
        for path, y in inexact_of(actual).items():
            self._gaps[path] = max(self._gaps[path], largest_gap(y, expected[path]))
            self._peaks[path] = max(self._peaks[path], largest(expected[path]))

    def is_sure(self) -> bool:
        is_at_scale = all(gap <= SHARE * self._peaks[path] for path, gap in self._gaps.items())
        return self._says_something and is_at_scale and not self.comparison.scale.doubts.raised

    def settle(self) -> bool:
        """As `is_sure`. A sample that passes also settles the doubts about other samples."""
        if not self.is_sure():
            return False
        for path in filter(self._peaks.get, self._peaks):
            self._whole.doubts.passed[path].add(self._whole.label)
        return True


def _cuts(sample: Sample) -> Iterator[tuple[int, int, dict[str, int]]]:
    """Yields the size, the number of parts and the inputs' dimensions of each cut worth trying."""
    tensors = tensors_in(sample)
    main = max(tensors.values(), key=torch.Tensor.numel)
    lengths = [min(size, 2 * _MOST_PARTS) for size in main.shape]
    for dim in sorted(range(main.dim()), key=lengths.__getitem__, reverse=True):
        size = main.size(dim)
        from_the_start = {k: dim for k, x in tensors.items() if x.shape[dim:][:1] == (size,)}
        same_rank = {k: dim for k in from_the_start if tensors[k].dim() == main.dim()}
        as_broadcast = {
            k: own
            for k, x in tensors.items()
            if (own := dim + x.dim() - main.dim()) >= 0 and x.size(own) == size
        }
        alone = {k: dim for k, x in tensors.items() if x is main}
        readings = [same_rank, from_the_start, as_broadcast, alone]
        for dims in (x for n, x in enumerate(readings) if x not in readings[:n]):
            cut = sum(tensors[path].numel() for path in dims)
            shared = sum(x.numel() for x in tensors.values()) - cut
            # Each part gets all the shared inputs, so parts that are smaller would save little.
            if (count := min(_MOST_PARTS, size // 2, cut // max(shared, 1))) > 1:
                yield size, count, dims


def _grown_dims(part: Result, whole: Result) -> dict[str, int]:
    """Returns, for each output that differs in one dimension alone, that dimension."""
    dims: dict[str, int] = {}
    for path, y in whole.items():
        own = part.get(path)
        if isinstance(y, torch.Tensor) and isinstance(own, torch.Tensor) and y.dim() == own.dim():
            grown = [dim for dim in range(y.dim()) if y.size(dim) != own.size(dim)]
            dims |= {path: grown[0]} if len(grown) == 1 else {}
    return dims


def _is_torchs(oracle: Oracle, paths: list[str]) -> bool:
    """Says whether the reference has no backward of its own, which could mix the rows."""
    call = oracle.as_given
    try:
        with torch.enable_grad():
            outputs = call.inexact_result(call.tracked(paths))
    except RuntimeError:
        return False
    return not any(isinstance(x, BackwardCFunction) for x in nodes_behind(outputs.values()))
