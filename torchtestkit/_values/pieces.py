"""Reads large tensors piece by piece, so that a comparison needs little memory of its own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from .plain import PLAIN, dense, is_wrapper

Index = tuple[slice, ...]

SPARSE_LAYOUTS = frozenset(
    {torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc}
)

_BYTES_PER_ELEMENT = 256  # More than all the double-precision temporaries of one element take.
_SMALLEST = 1 << 14
# Below 2**15 elements torch uses one thread. On a busy machine, thousands of operators that each
# wait for all their threads would take minutes.
_LARGEST_ON_CPU = 32_000
_LARGEST = 1 << 22
_STORED_AS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


def blocks(shape: Sequence[int], limit: int) -> Iterator[tuple[int, Index]]:
    """Cuts a shape into blocks of at most `limit` elements, in row-major order.

    It yields the number of elements before each block, and the slices that select the block.
    Slices give views whatever the strides are, where `reshape` would copy.
    """
    if math.prod(shape) <= limit:
        yield 0, ()
        return
    dim = next(d for d in range(len(shape)) if math.prod(shape[d + 1 :]) <= limit)
    inner = math.prod(shape[dim + 1 :])
    step = limit // inner
    for row, outer in enumerate(itertools.product(*map(range, shape[:dim]))):
        for start in range(0, shape[dim], step):
            index = (*(slice(i, i + 1) for i in outer), slice(start, start + step))
            yield (row * shape[dim] + start) * inner, index


def pieces(*tensors: torch.Tensor) -> Iterator[tuple[int, list[torch.Tensor]]]:
    """Yields dense pieces of tensors of one shape, after the number of elements before them."""
    if tensors[0].numel() <= _SMALLEST:
        yield 0, list(map(dense, tensors))
        return
    sources = [t if _can_be_sliced(t) else dense(t) for t in tensors]
    first = sources[0]
    size = first.numel() * min(source.element_size() for source in sources)
    most = _LARGEST_ON_CPU if any(source.is_cpu for source in sources) else _LARGEST
    for offset, index in blocks(first.shape, max(_SMALLEST, min(size // _BYTES_PER_ELEMENT, most))):
        yield offset, [_piece(source, index) for source in sources]


def _can_be_sliced(tensor: torch.Tensor) -> bool:
    if is_wrapper(tensor):
        return False
    return tensor.dtype in _STORED_AS if tensor.is_quantized else tensor.layout == torch.strided


def _piece(tensor: torch.Tensor, index: Index) -> torch.Tensor:
    if not tensor.is_quantized:
        piece = tensor[index] if index else tensor
        # Callers read a piece many times, and scattered elements miss the CPU's cache each time.
        return piece.contiguous() if piece.is_cpu else piece
    if not index or tensor.qscheme() == torch.per_tensor_affine:
        return (tensor[index] if index else tensor).dequantize()
    # torch cannot slice a tensor that is quantised by channel, so this reads its integers.
    stored = torch.empty(0, dtype=_STORED_AS[tensor.dtype], device=tensor.device)
    stored.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    along = [-1 if dim == tensor.q_per_channel_axis() else 1 for dim in range(tensor.dim())]
    scales, zeros = (
        each.view(along).expand(tensor.shape)[index]
        for each in (tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points())
    )
    return ((stored[index] - zeros) * scales).float()


def index_of(place: int, shape: Sequence[int]) -> tuple[int, ...]:
    """Turns a place in row-major order into an index."""
    return tuple(place // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape))


@dataclass(frozen=True)
class Aligned:
    """Tensors of one shape, ready to be read element by element."""

    tensors: Sequence[torch.Tensor]
    shape: Sequence[int]
    places: torch.Tensor | None = None
    """Where in `shape` each element of `tensors` is, if they leave out what is zero in all."""

    def index(self, place: int) -> tuple[int, ...]:
        return index_of(place if self.places is None else int(self.places[place]), self.shape)


def aligned(*tensors: torch.Tensor) -> Aligned:
    """Lines up tensors of one shape. Large sparse ones are never made dense, which may not fit."""
    shape = tuple(tensors[0].shape)
    subclasses = set(map(type, tensors)).difference(PLAIN)
    if len(subclasses) > 1:  # torch's operators refuse a mix of unrelated ones.
        tensors = tuple(t if is_wrapper(t) else t.as_subclass(torch.Tensor) for t in tensors)
    if math.prod(shape) <= _SMALLEST or any(t.layout not in SPARSE_LAYOUTS for t in tensors):
        return Aligned(tensors, shape)
    stored = [_by_place(tensor) for tensor in tensors]
    places = torch.cat([own.cpu() for own, _ in stored]).unique()
    columns = []
    for own, values in stored:
        columns.append(column := values.new_zeros(len(places)))
        column[torch.searchsorted(places.to(own.device), own)] = values
    return Aligned(columns, shape, places)


def _by_place(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the row-major places of a sparse tensor's stored numbers, and those numbers."""
    tensor = coalesced(tensor if tensor.is_sparse else tensor.to_sparse())
    places = tensor.indices().new_zeros(tensor.indices().size(1))
    for size, row in zip(tensor.shape, tensor.indices(), strict=False):
        places = places * size + row
    inner = math.prod(tensor.shape[tensor.sparse_dim() :])
    places = places[:, None] * inner + torch.arange(inner, device=places.device)
    return places.flatten(), tensor.values().flatten()


def coalesced(tensor: torch.Tensor) -> torch.Tensor:
    """Adds up the entries that a COO tensor stores for one index, whatever its dtype."""
    try:
        return tensor.coalesce()
    except (NotImplementedError, RuntimeError):  # There is no kernel to add up this dtype.
        if not (tensor.is_floating_point() or tensor.is_complex()):  # Doubles would round it.
            return tensor.long().coalesce().to(tensor.dtype)
        wide = torch.complex128 if tensor.is_complex() else torch.float64
        return tensor.to(wide).coalesce()
