"""Moves values between ranks. `dist.all_gather_object` would need numpy, and keep devices."""

from __future__ import annotations

import io
import pickle
from typing import Any

import torch
import torch.distributed as dist

from ..._base.errors import UsageError
from ..._values.compare.own_equality import has_own_eq
from ..._values.parts import is_iterator
from ..._values.pieces import blocks
from ..._values.plain import whole
from ..._values.walk import leaves, require_visible, tensors_in

_WHO = "assertEqualAcrossRanks"
_PIECE = 1 << 20  # The elements that travel at once, so that a tensor needs no second copy.


def own_and_first(
    value: object, group: dist.ProcessGroup | None, device: str
) -> list[tuple[Any, Any]]:
    """Returns pairs to compare: what this rank holds, and the same from the group's first rank.

    The first pair is of `value`, and the second is of any tensors that pickling it leaves out.
    DTensors are gathered. The first rank gets no pairs, and the others get a copy of its tensors.
    """
    for path, leaf in leaves(value, "value"):
        is_a_module = isinstance(leaf, torch.nn.Module) and not has_own_eq(type(leaf))
        if is_a_module or isinstance(value, torch.nn.Module) or is_iterator(value):
            raise UsageError(
                f"{_WHO} cannot compare {path}, a {type(leaf).__name__}. "
                "Pass model.state_dict(), or list(model.parameters())."
            )
    require_visible(value, _WHO, "value")
    packer = _Packer(outline := io.BytesIO())
    packer.dump(value)
    packer.dump({k: x for k, x in tensors_in(value).items() if id(x) not in packer.places})
    kinds = [(tuple(x.shape), x.dtype, x.is_cpu) for x in packer.tensors]
    first = dist.get_process_group_ranks(group or dist.group.WORLD)[0]
    header = pickle.dumps((outline.getvalue(), kinds)) if dist.get_rank() == first else b""
    their_outline, kinds = pickle.loads(from_every_rank(header, group, device)[first])
    if dist.get_rank() == first:
        for tensor in packer.tensors:
            _broadcast(tensor, first, group, device)
        return []
    received = []
    for shape, dtype, is_cpu in kinds:
        received.append(torch.empty(shape, dtype=dtype, device="cpu" if is_cpu else device))
        _broadcast(received[-1], first, group, device)
    # This rank's value is pickled too, so that both sides have lost the same on the way.
    sides = _Unpacker(outline.getvalue(), packer.tensors), _Unpacker(their_outline, received)
    return [(sides[0].load(), sides[1].load()) for _ in range(2)]


def from_every_rank(data: bytes, group: dist.ProcessGroup | None, device: str) -> dict[int, bytes]:
    """Returns the bytes that each rank of the group gave, by global rank."""
    ranks = dist.get_process_group_ranks(group or dist.group.WORLD)

    def exchange(own: torch.Tensor) -> list[torch.Tensor]:
        own = own.to(device)
        received = [torch.empty_like(own) for _ in ranks]
        dist.all_gather(received, own, group)
        return received

    sizes = list(map(int, exchange(torch.tensor([len(data)], device="cpu"))))
    if not any(sizes):
        return dict.fromkeys(ranks, b"")
    buffer = bytearray(data.ljust(max(sizes)))
    window = torch.frombuffer(buffer, dtype=torch.uint8)
    gathered = {}
    for rank, size, received in zip(ranks, sizes, exchange(window), strict=True):
        window.copy_(received)
        gathered[rank] = bytes(buffer[:size])
    return gathered


def _broadcast(
    tensor: torch.Tensor, source: int, group: dist.ProcessGroup | None, device: str
) -> None:
    """Fills `tensor` from the rank `source`. It goes as bytes, since backends lack some dtypes."""
    for _, index in blocks(tensor.shape, _PIECE) if tensor.numel() else ():
        piece = tensor[index] if index else tensor
        staged = torch.empty(piece.numel() * piece.element_size(), dtype=torch.uint8, device=device)
        if dist.get_rank() == source:
            staged.view(piece.dtype).view(piece.shape).copy_(piece)
        dist.broadcast(staged, source, group)
        if dist.get_rank() != source:
            piece.copy_(staged.view(piece.dtype).view(piece.shape))


class _Packer(pickle.Pickler):
    """Pickles a value without its plain tensors, which it sets aside in `tensors`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []
        self.places: dict[int, tuple[torch.Tensor, int | bytes]] = {}
        """By a tensor's id: the tensor, and its index in `tensors` or else its saved form."""

    def persistent_id(self, obj: object) -> int | bytes | None:
        if not isinstance(obj, torch.Tensor):
            return None
        if id(obj) not in self.places:
            self.places[id(obj)] = obj, self._set_aside(obj)
        return self.places[id(obj)][1]

    def _set_aside(self, original: torch.Tensor) -> int | bytes:
        tensor = whole(original)
        is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not is_special
        if is_plain and tensor.layout == torch.strided:
            self.tensors.append(tensor)
            return len(self.tensors) - 1
        torch.save(tensor, saved := io.BytesIO())
        return saved.getvalue()


class _Unpacker(pickle.Unpickler):
    def __init__(self, outline: bytes, tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(outline))
        self._loaded: dict[int | bytes, torch.Tensor] = dict(enumerate(tensors))

    def persistent_load(self, pid: int | bytes) -> Any:
        if isinstance(pid, bytes) and pid not in self._loaded:
            self._loaded[pid] = torch.load(io.BytesIO(pid), "cpu", weights_only=False)
        return self._loaded[pid]
