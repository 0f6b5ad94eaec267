"""One call's trip to the host and back."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import context, memory, tensors

_SEQUENCES = (list, tuple)


class Crossing:
    def __init__(self) -> None:
        self.seen: list[tuple[str, Tensor | torch.device]] = []
        """Each tensor and device among the arguments, with its argument's name."""
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}
        """By the id of an alias: the sim tensor, and the alias, to keep that id taken."""
        self._storages: dict[memory.Storage, memory.Storage] = {}
        """From the host's to the device's: what shares memory there must share it here."""

    def to_host(self, name: str, value: Any) -> Any:
        if isinstance(value, _SEQUENCES):
            return [self.to_host(name, item) for item in value]
        if isinstance(value, Tensor):
            self.seen.append((name, value))
            if not tensors.is_on_device(value):
                return value
            alias = tensors.on_host(value)
            self._originals[id(alias)] = value, alias
            self._storages[alias.untyped_storage()] = value.untyped_storage()
            return alias
        if isinstance(value, torch.device) and value.type == context.TYPE:
            self.seen.append((name, torch.device(context.TYPE, context.index_of(value))))
            return tensors.HOST
        return value

    def write_back(self, written: Any) -> None:
        """The data is shared, but a kernel may also have resized what it wrote to."""
        if isinstance(written, _SEQUENCES):
            for item in written:
                self.write_back(item)
        elif id(written) in self._originals:
            tensor, alias = self._originals[id(written)]
            storage = self._storage_over(alias, tensor.device.index)
            if storage is not tensor.untyped_storage() or _geometry(tensor) != _geometry(alias):
                tensors.lay_out(tensor, storage, alias)

    def to_device(self, value: Any, index: int) -> Any:
        if isinstance(value, _SEQUENCES):
            return [self.to_device(item, index) for item in value]
        if not isinstance(value, Tensor):
            return value
        if id(value) in self._originals:
            return self._originals[id(value)][0]
        if value.layout is not torch.strided or value.is_quantized or value.is_nested:
            raise context.Unsupported("sparse, quantized or nested tensors")
        return tensors.on_device(value, self._storage_over(value, index), index)

    def _storage_over(self, alias: Tensor, index: int) -> memory.Storage:
        host = alias.untyped_storage()
        known = self._storages.get(host)
        storage = memory.adopt(host, index) if known is None else memory.follow(known)
        self._storages[host] = storage
        return storage


def _geometry(tensor: Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.storage_offset()
