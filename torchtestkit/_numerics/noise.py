"""Compares the results of a long computation, such as a model's, where no fixed tolerance fits.

Rounding errors grow from layer to layer, and some values are nothing but rounding. So where two
results differ, the computation is made again with its inputs nudged by a rounding error. A
difference that is not much larger than what the nudges cause is noise, and any other is a bug.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._values.compare import Options, mismatches
from .._values.compare.mismatch import Element, Mismatch, differ
from .._values.compare.options import EXACT, is_inexact
from .._values.pieces import blocks, index_of
from .._values.plain import is_plain
from .numbers import largest, placed_like, widened
from .seeds import generator_for

Result = Mapping[str, Any]
"""Dense tensors and plain values, by path."""

_MARGIN = 4
# The relative error that always passes in float32. It passes in float64 too, since a float64 model
# often computes one of its steps in float32.
_SINGLE = 1e-4


@dataclass(frozen=True)
class Nudge:
    """One of several ways to move numbers by about a rounding error of `dtype`."""

    number: int
    dtype: torch.dtype

    def move(self, tensor: torch.Tensor, name: str) -> None:
        """Moves the tensor in place. Whole numbers stay, since they may be a mask or a count."""
        if not (is_plain(tensor) and tensor.is_floating_point()):
            return
        # The nudges come in opposite pairs, so that one of the two crosses a kink that is near.
        generator = generator_for(name, self.number // 2)
        size = _rounding_error(self.dtype) * (-1) ** self.number
        for _, index in blocks(tensor.shape, 1 << 20):
            piece = tensor.detach()[index]
            drawn = 2 * torch.rand(piece.shape, generator=generator, device="cpu") - 1
            change = piece * placed_like(size * drawn, piece)
            piece.copy_(torch.where(piece == piece.round(), piece, piece + change))


def beyond_noise(
    actual: Result,
    expected: Result,
    again: Callable[[Nudge | None], Result],
    dtype: torch.dtype,
    options: Options,
    *,
    alike: Collection[str] = (),
    is_costly: bool = False,
) -> list[Mismatch]:
    """Returns the differences that rounding in `dtype` does not explain, in `expected`'s order.

    Args:
        actual, expected: The two results.
        again: Computes the less precise of the two again, with a nudge or without.
        dtype: The lowest precision that went into either.
        options: A tolerance that the test itself gives there is allowed too.
        alike: Paths of results that come from the same sums, as gradients do. A difference that is
            only a rounding error of the largest of them passes.
        is_costly: Whether to nudge fewer times. A large computation's noise varies less.
    """
    if actual.keys() != expected.keys():
        return unequal(actual, expected, options)
    floor = _rounding_error(dtype) * max((largest(widened(expected[k])) for k in alike), default=0)
    found: dict[str, Mismatch] = {}
    suspects: dict[str, _Distance] = {}
    for path, e in expected.items():
        a = actual[path]
        if not _are_comparable(a, e) or options.override == EXACT:
            if plain := unequal({path: a}, {path: e}, options):
                found[path] = plain[0]
        elif not _is_tolerated(a, e, options, floor if path in alike else 0):
            gap = _Distance.between(a, e)
            if not gap.is_within(_Distance(0, 0), _always_allowed(dtype, e)):
                suspects[path] = gap
    for path in _unexplained(suspects, expected, again, dtype, 6 if is_costly else 16):
        found[path] = Mismatch(path, _describe(actual[path], expected[path], suspects[path]))
    return [found[path] for path in expected if path in found]


def unequal(actual: Result, expected: Result, options: Options) -> list[Mismatch]:
    """Compares two results path by path, by `assertEqual`'s rules alone."""
    if actual.keys() != expected.keys():
        return [differ("", "the parts of the results", list(actual), list(expected))]
    return [
        Mismatch(path + each.path, each.finding)
        for path in actual
        for each in mismatches(actual[path], expected[path], options)
    ]


def coarsest(*dtypes: torch.dtype) -> torch.dtype:
    """Returns the least precise of the floating dtypes, which is float32 at best."""
    return max([torch.float32, *filter(is_inexact, dtypes)], key=lambda x: torch.finfo(x).eps)


@dataclass(frozen=True)
class _Distance:
    """Two relative errors. A tensor of integers has the share of wrong elements for both."""

    overall: float
    """The norm of the error, over the norm of the right values."""
    worst: float
    """The largest error of an element, over its own size plus that of a small element."""

    @staticmethod
    def between(actual: torch.Tensor, expected: torch.Tensor) -> _Distance:
        a, e = widened(actual), widened(expected)
        if not is_inexact(expected.dtype):
            share = float((a != e).double().mean()) if e.numel() else 0
            return _Distance(share, share)
        if not (gap := _gap(a, e)).any():
            return _Distance(0, 0)
        size = e.abs().nan_to_num(0, 0, 0)
        if not (size.any() and gap.isfinite().all()):
            return _Distance(float(gap.max()), float(gap.max()))
        peak = size.max()  # Squares may overflow.
        overall = (gap / peak).norm() / (size / peak).norm()
        return _Distance(float(overall), float(_relative(gap, size).max()))

    def is_within(self, noise: _Distance, allowed: float) -> bool:
        return self.overall <= allowed + _MARGIN * noise.overall and self.worst <= _MARGIN * (
            allowed + noise.worst
        )

    def widest(self, other: _Distance) -> _Distance:
        if not math.isfinite(other.overall):
            return self
        return _Distance(max(self.overall, other.overall), max(self.worst, other.worst))


def _unexplained(
    suspects: Mapping[str, _Distance],
    expected: Result,
    again: Callable[[Nudge | None], Result],
    dtype: torch.dtype,
    nudges: int,
) -> list[str]:
    """Nudges until every suspect is within the noise, or the nudges run out."""
    noise = {path: _Distance(0, 0) for path, gap in suspects.items() if math.isfinite(gap.overall)}
    hopeless = [path for path in suspects if path not in noise]
    centre = again(None) if noise else {}
    for number in range(nudges):
        if not noise:
            break
        try:
            nudged = again(Nudge(number, dtype))
        except Exception:
            continue  # The nudge left the domain, as probabilities that do not add up to 1 do.
        for path in list(noise):
            if _are_comparable(nudged.get(path), centre.get(path)):
                # It is measured at the size of the right values, as the suspect was.
                moved = widened(expected[path]) + widened(nudged[path]) - widened(centre[path])
                noise[path] = noise[path].widest(_Distance.between(moved, expected[path]))
            if suspects[path].is_within(noise[path], _always_allowed(dtype, expected[path])):
                del noise[path]
    return [*hopeless, *noise]


def _rounding_error(dtype: torch.dtype) -> float:
    """Half precision is summed in float32, and float32 gathers errors of its own on the way."""
    info = torch.finfo(coarsest(dtype))
    return info.eps * (1 if info.bits < 32 else 16)


def _always_allowed(dtype: torch.dtype, like: torch.Tensor) -> float:
    if not is_inexact(like.dtype):
        return 0
    return max(_SINGLE, 2 * torch.finfo(coarsest(dtype, like.dtype)).eps)


def _are_comparable(a: object, e: object) -> bool:
    return isinstance(a, torch.Tensor) and isinstance(e, torch.Tensor) and a.shape == e.shape


def _is_tolerated(a: torch.Tensor, e: torch.Tensor, options: Options, floor: float) -> bool:
    is_given = options.override is not None or options.is_explicit
    atol, rtol = options.bounds(a.dtype) if is_given else EXACT
    a, e = widened(a), widened(e)
    return bool((_gap(a, e) <= max(atol, floor) + rtol * e.abs().nan_to_num(0, 0, 0)).all())


def _gap(a: torch.Tensor, e: torch.Tensor) -> torch.Tensor:
    """Returns each element's error, which is infinite where one side alone is not finite."""
    is_same = (a == e) | (a.isnan() & e.isnan())
    return torch.where(is_same, 0, (a - e).abs().nan_to_num(math.inf, math.inf))


def _relative(gap: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    """A mean would not do as the size of a small element, since a mask may put -1e9 in many."""
    sizes = size[size > 0]
    return gap / (size + sizes.kthvalue(1 + len(sizes) // 4).values) if len(sizes) else gap


def _describe(actual: torch.Tensor, expected: torch.Tensor, distance: _Distance) -> str:
    a, e = widened(actual), widened(expected)
    gap = _gap(a, e)
    at = index_of(int(_relative(gap, e.abs().nan_to_num(0, 0, 0)).argmax()), gap.shape)
    if not is_inexact(expected.dtype):
        text = f"{100 * distance.overall:.3g}% of the elements differ"
    elif not math.isfinite(distance.overall):
        text = "one side alone has a NaN or an infinity"
    elif largest(e):
        text = f"the error is {100 * distance.overall:.3g}% of the norm"
    else:
        text = "only zeros are expected"
    return f"{text}\n  worst {Element(at, actual[at].item(), expected[at].item())}"
