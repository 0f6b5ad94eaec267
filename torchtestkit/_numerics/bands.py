"""Puts tensors between bands of poison, so that a kernel which strays outside them shows it.

A write shows in the band. A read shows in the result, which then depends on the poison.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._values.compare.options import is_inexact
from .._values.plain import is_plain
from .._values.walk import tensors_in
from .derivatives import nodes_behind

Region = Literal["before", "inside", "after"]

BACKWARD = "backward pass"

_ALIGNMENT = 512  # In bytes: the most that an allocator promises.
_NARROWEST, _WIDEST = 4096, 1 << 20

_aten = torch.ops.aten
_UNWRITTEN = {
    _aten.empty,
    _aten.empty_like,
    _aten.empty_strided,
    _aten.new_empty,
    _aten.new_empty_strided,
}
_WRITTEN = {
    *(_aten.zeros, _aten.zeros_like, _aten.new_zeros, _aten.ones, _aten.ones_like, _aten.new_ones),
    *(_aten.full, _aten.full_like, _aten.new_full, _aten.clone),
}
_KEYS = {"cpu": "CPU", "cuda": "CUDA", "mps": "MPS", "xpu": "XPU"}


@dataclass(frozen=True)
class Poison:
    """What the bands hold, and the tensors that are not yet written. All else holds zeros."""

    value: float
    """An infinity stands for the dtype's largest value. Integers wider than a byte may be
    indices, and get 1, which is a safe one."""
    blocks: Collection[int] | None = None
    """If set, only the blocks with these numbers get the poison."""
    region: Region | None = None
    """If set, only this region of a block gets it."""
    distance: int = 1
    """How many elements from the tensor it starts."""

    def in_dtype(self, dtype: torch.dtype) -> float:
        if dtype in (torch.int8, torch.uint8) and math.isinf(self.value):
            return torch.iinfo(dtype).max if self.value > 0 else torch.iinfo(dtype).min
        if not is_inexact(dtype):
            return int(self.value != 0)
        return (
            math.copysign(torch.finfo(dtype).max, self.value)
            if math.isinf(self.value)
            else self.value
        )


@dataclass(frozen=True)
class Block:
    """A tensor, and the bands that touch it in memory."""

    name: str | None
    """An input's name. What the kernel has allocated has none."""
    phase: str
    """What was running when the block was made."""
    tensor: torch.Tensor
    shape: torch.Size
    before: torch.Tensor
    after: torch.Tensor
    untouched: tuple[torch.Tensor, torch.Tensor]

    def writes(self) -> Iterator[tuple[Region, int]]:
        """Yields each side that has been written to, and how many elements far the writes go."""
        if self.tensor.shape != self.shape:
            return  # It has been resized, and may rightly have grown into its band.
        size = self.tensor.element_size()
        sides: list[tuple[Region, torch.Tensor]] = [("before", self.before), ("after", self.after)]
        for (side, band), untouched in zip(sides, self.untouched, strict=True):
            now, then = band.view(torch.uint8), untouched.view(torch.uint8)
            if not torch.equal(now, then):
                places = (now != then).nonzero().cpu() // size
                yield side, len(band) - int(places[0]) if side == "before" else int(places[-1]) + 1


class Bands(TorchDispatchMode):
    """While it is entered, what is allocated lies between bands, inside custom operators too."""

    def __init__(self, poison: Poison) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._poison = poison
        self.blocks: list[Block] = []
        self.phase = "call"
        """What is running, as a failure names it."""
        self._is_paused = False

    def were_written(self) -> bool:
        return any(any(block.writes()) for block in self.blocks)

    def for_backward(self, outputs: Iterable[torch.Tensor]) -> Bands:
        """Returns these bands, to be entered again for the backward pass from `outputs`."""
        self.phase = BACKWARD
        # What autograd allocates for a view gets no bands, since it must start its storage.
        for node in nodes_behind(outputs):
            if node.name().endswith(("CopySlices", "AsStridedBackward0")):
                node.register_prehook(lambda *_: setattr(self, "_is_paused", True))
                node.register_hook(lambda *_: setattr(self, "_is_paused", False))
        return self

    def move_in(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Moves the memory of each named tensor between bands. The tensor stays the same object.

        Tensors that share a storage stay there, as the weights of a recurrent layer must for cuDNN.
        """
        distinct = {id(x): (name, x) for name, x in reversed([*tensors.items()]) if is_plain(x)}
        users = Counter(x.untyped_storage().data_ptr() for _, x in distinct.values())
        for name, tensor in reversed(distinct.values()):
            if users[tensor.untyped_storage().data_ptr()] == 1:
                tensor.data = self.around(tensor.data, name)

    def around(
        self, like: torch.Tensor, name: str | None, *, is_written: bool = True
    ) -> torch.Tensor:
        """Returns a tensor between bands, with the strides and the alignment of `like`."""
        if not (is_plain(like) and like.numel()) or like.is_conj() or like.is_neg():
            return like
        size = like.element_size()
        span = 1 + sum(
            (n - 1) * stride for n, stride in zip(like.shape, like.stride(), strict=True)
        )
        row = min(_WIDEST, max(_NARROWEST, 2 * size * max(like.stride(), default=1)))
        width = -(-row // _ALIGNMENT) * _ALIGNMENT // size
        start = width + like.storage_offset() % (_ALIGNMENT // size)
        memory = torch.zeros(start + span + width, dtype=like.dtype, device=like.device)
        before, inside, after = memory.split([start, span, width])
        skipped = self._poison.distance - 1
        self._spoil("before", before[: max(0, start - skipped)])
        self._spoil("after", after[skipped:])
        if is_written:
            inside.copy_(like.detach().as_strided([span], [1]))
        else:
            self._spoil("inside", inside)
        # A view would not do, since autograd has rules of its own for an output that is a view.
        tensor = like.new_empty(0).set_(memory.untyped_storage(), start, like.shape, like.stride())
        untouched = before.clone(), after.clone()
        self.blocks.append(Block(name, self.phase, tensor, like.shape, before, after, untouched))
        return tensor

    def _spoil(self, region: Region, memory: torch.Tensor) -> None:
        is_chosen = self._poison.blocks is None or len(self.blocks) in self._poison.blocks
        if is_chosen and self._poison.region in (None, region):
            memory.fill_(self._poison.in_dtype(memory.dtype))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        kind = getattr(func, "overloadpacket", None)
        if kind in _UNWRITTEN | _WRITTEN and "out" not in kwargs:
            return self.around(func(*args, **kwargs), None, is_written=kind in _WRITTEN)
        if func.namespace in ("aten", "prim", "prims", "profiler") or not (
            key := _key_for(args, kwargs)
        ):
            return func(*args, **kwargs)
        # A mode is off while an operator runs. Entered again, with the call going straight to the
        # device's kernel, it sees what that kernel allocates.
        with self:
            return func.redispatch(torch.DispatchKeySet(key), *args, **kwargs)


def _key_for(args: Any, kwargs: Any) -> Any:
    """Returns the dispatch key of the kernel that takes these arguments, if they are all dense."""
    tensors = tensors_in((args, kwargs)).values()
    if not (tensors and all(map(is_plain, tensors))):
        return None
    device = next((x.device.type for x in tensors if not x.is_cpu), "cpu")
    return getattr(torch.DispatchKey, _KEYS.get(device, "PrivateUse1"))
