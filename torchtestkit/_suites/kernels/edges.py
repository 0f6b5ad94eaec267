"""Derives samples with awkward sizes and values from one of the user's, and writes them as code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..._numerics.numbers import widened
from ..._numerics.seeds import generator_for
from ..._values.compare.options import is_inexact
from ..._values.copies import map_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..sample import Sample

LONG = 4099
SIZES = (0, 1, 7, 33, 65, 129, 257, LONG)
"""None, one, an odd tail, just past a power of two, and long enough to show a low-precision sum."""
VALUES = ("zeros", "large", "huge", "tiny", "nan", "inf", "-inf")

_PEAKS = {"large": 300, "huge": 3e4, "tiny": 1e-3}  # In float16, the square of 300 overflows.
_MOST_ELEMENTS = 1 << 19
_USUAL = 9  # `make_tensor` draws below this magnitude.


@dataclass(frozen=True)
class Edge:
    """A sample like `source`, with fresh values from the range of each of its tensors."""

    source: Sample
    sizes: Mapping[int, int] = field(default_factory=dict)
    """What some of the source's sizes become, wherever they occur. So equal sizes stay equal."""
    special: tuple[str, str] | None = None
    """The path of one tensor, and which of `VALUES` it gets."""
    integers_follow: bool = False
    """Whether arguments that equal a size change with it, and indices stay below the new size."""

    def __str__(self) -> str:
        if self.special:
            return f"{self.special[1]} in {self.special[0].removeprefix('.')}"
        return ", ".join(f"{new} for the size {old}" for old, new in self.sizes.items())

    def with_size(self, old: int, new: int) -> Edge:
        return replace(self, sizes={**self.sizes, old: new})

    @property
    def is_too_large(self) -> bool:
        """Says whether it is far larger than its source, as a square matrix of a long size is."""
        tensors = tensors_in(self.source).values()
        return any(math.prod(self._shape(x)) > max(_MOST_ELEMENTS, x.numel()) for x in tensors)

    def sample(self) -> Sample:
        return self._rebuilt(self._drawn)

    def as_code(self) -> str:
        """Returns a line for `samples` that gives the same shapes and kinds of values."""
        sample = self._rebuilt(lambda path, like: _Code(self._code(path, like)))
        args = ", ".join(
            [*map(repr, sample.args), *(f"{k}={v!r}" for k, v in sample.kwargs.items())]
        )
        return f"yield Sample({args})"

    def _rebuilt(self, make: Any) -> Sample:
        paths = {id(x): path for path, x in reversed(tensors_in(self.source).items())}
        sample = map_tensors(lambda x: make(paths[id(x)], x), self.source)
        args, kwargs = self._followed(sample.args), self._followed(sample.kwargs)
        return Sample(*args, **kwargs)

    def _followed(self, value: Any) -> Any:
        if self.integers_follow and type(value) is int:
            return self.sizes.get(value, value)
        if self.integers_follow and type(value) in (tuple, list, torch.Size):
            return type(value)(map(self._followed, value))
        if self.integers_follow and type(value) is dict:
            return {key: self._followed(part) for key, part in value.items()}
        return value

    def _kind(self, path: str) -> str | None:
        return self.special[1] if self.special and self.special[0] == path else None

    def _shape(self, like: torch.Tensor) -> list[int]:
        return [self.sizes.get(size, size) for size in like.shape]

    def _range(self, path: str, like: torch.Tensor) -> tuple[float, float]:
        """Returns the least value to draw, and the bound that the values stay below."""
        values = like.detach().cpu()
        values = (
            torch.view_as_real(values.resolve_conj()) if like.is_complex() else values
        ).double()
        values = values[values.isfinite()]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
        if not is_inexact(like.dtype):
            limits = [new for old, new in self.sizes.items() if self.integers_follow and high < old]
            high = min([high + 1, *limits])
            return int(min(low, high - 1)), int(high)
        if -_USUAL <= low < -_USUAL / 2 and _USUAL / 2 < high <= _USUAL:
            low, high = -_USUAL, _USUAL
        kind = self._kind(path)
        factor = _PEAKS[kind] / (max(-low, high) or 1) if kind in _PEAKS else 1
        if low < 0 < high and LONG in self.sizes.values():
            factor /= 8  # So that a long sum still fits in float16.
        return low * factor, high * factor

    def _drawn(self, path: str, like: torch.Tensor) -> torch.Tensor:
        shape, (low, high) = self._shape(like), self._range(path, like)
        generator = generator_for(path, shape, widened(like).sum().item())  # It follows the seed.
        parts = (*shape, 2) if like.is_complex() else shape
        drawn = float(low) + float(high - low) * torch.rand(
            parts, generator=generator, dtype=torch.float64, device="cpu"
        )
        drawn = torch.view_as_complex(drawn) if like.is_complex() else drawn
        drawn = drawn if is_inexact(like.dtype) else drawn.floor()
        if (kind := self._kind(path)) == "zeros":
            drawn.zero_()
        elif kind is not None and kind not in _PEAKS:
            drawn.view(-1)[drawn.numel() // 2] = float(kind)
        return drawn.to(like.dtype).to(like.device).requires_grad_(like.requires_grad)

    def _code(self, path: str, like: torch.Tensor) -> str:
        shape, (low, high) = self._shape(like), self._range(path, like)
        arguments = [*map(str, shape)]
        floating = [x.dtype for x in tensors_in(self.source).values() if is_inexact(x.dtype)]
        if [like.dtype] != floating[:1]:  # The first of them is taken to be the variant's.
            arguments.append(f"dtype={like.dtype}")
        if (low, high) != (-_USUAL, _USUAL):
            spec = ".4g" if is_inexact(like.dtype) else "d"  # A rounded index may be out of range.
            arguments += [f"low={low:{spec}}", f"high={high:{spec}}"]
        code = f"self.make_tensor({', '.join(arguments)})"
        kind = self._kind(path)
        if kind == "zeros":
            return f"{code}.zero_()"
        if kind is None or kind in _PEAKS:
            return code
        place = f"torch.tensor({math.prod(shape) // 2}, device=device)"
        return (
            f'{code}.put({place}, torch.tensor(float("{kind}"), device=device, dtype={like.dtype}))'
        )


class _Code(str):
    """Text that stands in a container as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def can_derive_from(sample: Sample) -> bool:
    tensors = tensors_in(sample).values()
    return bool(tensors) and all(is_plain(x) and x.numel() for x in tensors)


def sizes_in(sample: Sample) -> list[int]:
    """Returns the sizes that can vary. A size of 1 may be there to broadcast, so it stays."""
    return list({size: None for x in tensors_in(sample).values() for size in x.shape if size > 1})


def with_edge_sizes(sample: Sample) -> Iterator[Edge]:
    """Yields each size at each edge, with the others as they are, and then all sizes at once."""
    sizes = sizes_in(sample)
    for new in SIZES:
        yield from (Edge(sample, {old: new}) for old in sizes if old != new)
    if len(sizes) > 1:
        yield from (Edge(sample, dict.fromkeys(sizes, new)) for new in (1, 7, 33))


def with_edge_values(sample: Sample) -> Iterator[Edge]:
    """Yields each floating tensor with each kind of value, and the others with ordinary ones."""
    for path, tensor in tensors_in(sample).items():
        if is_inexact(tensor.dtype):
            fits = [k for k in VALUES if _PEAKS.get(k, 0) < torch.finfo(tensor.dtype).max]
            yield from (Edge(sample, special=(path, kind)) for kind in fits)


def outline(sample: Sample) -> str:
    """Returns a text that two samples share if they have much the same edges."""
    sizes = sizes_in(sample)

    def shown(tensor: torch.Tensor) -> _Code:
        return _Code([tensor.dtype, *(sizes.index(n) if n > 1 else "one" for n in tensor.shape)])

    return repr(map_tensors(shown, (sample.args, sample.kwargs)))
