"""Implements storages and their loading, which torch would ask an allocator for."""

from __future__ import annotations

from typing import Any

import torch
from torch import UntypedStorage

from . import context, findings, memory
from .dispatcher import untraced
from .memory import Storage

_Native: Any = torch._C.StorageBase
_BEFORE_TORCHS_OWN = 5


def install() -> None:
    replacements = {"__new__": staticmethod(_create), "new": _new, "resize_": _resize}
    for name, method in replacements.items():
        setattr(UntypedStorage, name, method)
    torch.serialization.register_package(_BEFORE_TORCHS_OWN, _location, _load)


@untraced
def _create(cls: type, *args: Any, **kwargs: Any) -> Storage:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != context.TYPE:
        return _Native.__new__(cls, *args, **kwargs)
    context.launch()
    host = UntypedStorage(*args)
    if args and isinstance(args[0], int):
        memory.poison(host)
    return memory.adopt(host, context.index_of(device))


@untraced
def _new(storage: Storage) -> Storage:
    if storage.device.type != context.TYPE:
        return _Native.new(storage)
    return UntypedStorage(device=storage.device)


@untraced
def _resize(storage: Storage, size: int) -> Storage:
    if storage.device.type != context.TYPE:
        return _Native.resize_(storage, size)
    if not memory.CAN_MOVE:
        raise findings.limit(f"resizing a storage on torch {torch.__version__}")
    memory.poison(memory.on_host(storage).resize_(size), start=storage.nbytes())
    return memory.follow(storage)


def _location(storage: Storage) -> str | None:
    return str(storage.device) if storage.device.type == context.TYPE else None


def _load(storage: Storage, location: str) -> Storage | None:
    if location.partition(":")[0] != context.TYPE:
        return None
    return UntypedStorage(storage.nbytes(), device=location).copy_(storage)
