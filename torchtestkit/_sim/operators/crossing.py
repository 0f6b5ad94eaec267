"""Carries one call's arguments to the host, and its results back to the device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .. import context, findings, memory, tensors
from ..context import INDICES
from ..ordering.history import WRITES_ALL, History, Picked, Region
from ..ordering.timelines import Launch

_SEQUENCES = (list, tuple)
_PLAIN = {type(None), bool, int, float, str, torch.dtype, torch.layout, torch.memory_format}
"""Most arguments have these types, and checking for them is cheaper than checking for a tensor."""


class Crossing:
    __slots__ = ("_originals", "_regions", "_storages", "devices", "launch")

    def __init__(self) -> None:
        self.devices: set[torch.device] = set()
        """These are the devices that the arguments name, or that their tensors are on."""
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}
        """This maps an alias's id to the sim tensor, and to the alias, which keeps the id taken."""
        self._storages: dict[memory.Storage, memory.Storage] = {}
        """This maps host storages to sim's, so that results share memory as on the host."""
        self._regions: list[tuple[int, History, Region]] = []
        """Each entry has an alias's id, and says where in which memory the alias lies."""
        self.launch: Launch | None = None
        """Once this is set, it is taken to have written each new result."""

    def to_host(self, values: Iterable[Any]) -> list[Any]:
        return [value if type(value) in _PLAIN else self._to_host(value) for value in values]

    def _to_host(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self.devices.add(device := value.device)
            if device not in INDICES:
                return value
            return self._alias_of(value)
        if isinstance(value, _SEQUENCES):
            return self.to_host(value)
        if isinstance(value, torch.device) and value.type == context.TYPE:
            self.devices.add(context.with_index(value))
            return tensors.HOST
        return value

    def _alias_of(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        if (block := getattr(storage, "_block", None)) is None:
            alias = tensors.over(host := memory.on_host(storage), tensor, *layout)
        else:
            # Most tensors are used again and again in one layout, so the latest alias is kept.
            host, (kept_look, alias) = block.host, block.alias
            look = layout, tensor.dtype, tensor.is_conj(), tensor.is_neg()
            if look != kept_look or id(alias) in self._originals:
                alias = tensors.over(host, tensor, *layout)
                block.alias = look, alias
            self._regions.append((id(alias), block.history, (*layout, tensor.itemsize)))
        self._storages[host] = storage
        self._originals[id(alias)] = tensor, alias
        return alias

    def narrow(self, alias: Tensor, indices: tuple[Any, ...] | None) -> None:
        """Notes that the call uses only `alias[indices]`."""
        for place, (key, history, region) in enumerate(self._regions):
            if key == id(alias) and region is not None and indices is not None:
                picked = Picked(region)
                picked.indices = indices
                self._regions[place] = key, history, picked

    def order(self, launch: Launch, written: list[Any]) -> None:
        """Tells the race checker that `launch` writes the `written` aliases, and reads the rest."""
        self.launch = launch
        ids = {id(x) for item in written for x in (item if type(item) is list else (item,))}
        for key, history, region in self._regions:
            history.add((key in ids, region), launch)

    def write_back(self, written: Any) -> None:
        """Copies a new size or layout from a written alias to its tensor. The data is shared."""
        if id(written) in self._originals:
            tensor, alias = self._originals[id(written)]
            before = tensor.untyped_storage()
            storage = self._storage_over(alias, tensor.get_device())
            if (
                storage is not before
                or tensor.shape != alias.shape
                or tensor.stride() != alias.stride()
                or tensor.storage_offset() != alias.storage_offset()
            ):
                tensors.lay_out(tensor, storage, alias)
                memory.forget_alias(before)
        elif isinstance(written, _SEQUENCES):
            for item in written:
                self.write_back(item)

    def to_device(self, value: Any, index: int) -> Any:
        if id(value) in self._originals:
            return self._originals[id(value)][0]
        if isinstance(value, Tensor):
            if value.layout is not torch.strided or value.is_quantized or value.is_nested:
                raise findings.limit("sparse, quantized or nested tensors")
            return tensors.on_device(value, self._storage_over(value, index), index)
        if isinstance(value, _SEQUENCES):
            return [self.to_device(item, index) for item in value]
        return value

    def _storage_over(self, alias: Tensor, index: int) -> memory.Storage:
        host = alias.untyped_storage()
        known = self._storages.get(host)
        before = memory.history_of(known)
        storage = memory.adopt(host, index) if known is None else memory.follow(known)
        self._storages[host] = storage
        history = memory.history_of(storage)
        if history is not before and history is not None and self.launch is not None:
            history.add(WRITES_ALL, self.launch)
        return storage
