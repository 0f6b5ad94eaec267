"""Simulates and counts device memory, as storages that are labelled sim and point at the host's."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import torch

from . import context

Storage = Any

_pointing_at: Any = torch._C._construct_storage_from_data_pointer
CAN_MOVE = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


class Ledger:
    """Counts the bytes in use on one device."""

    def __init__(self) -> None:
        self.peak = self._used = 0
        self._sizes: dict[weakref.ref[Block], int] = {}
        # A finaliser in Python would swallow a timeout or a Ctrl-C that fell due inside it.
        self._freed: deque[weakref.ref[Block]] = deque()

    def used(self) -> int:
        while self._freed:
            self._used -= self._sizes.pop(self._freed.popleft())
        return self._used

    def enter(self, block: Block) -> None:
        """Counts a new block, or the new size of a known block."""
        # This is one step, so that an interruption cannot leave a callback with no entry.
        known = self._sizes.setdefault(reference := weakref.ref(block, self._freed.append), 0)
        self._used += block.nbytes - known
        self._sizes[reference] = block.nbytes
        self.peak = max(self.peak, self.used())


ledgers = [Ledger() for _ in range(context.COUNT)]


class Block:
    """Owns the host memory behind a sim storage. The storage holds its block as an attribute.

    torch keeps a storage's Python object for as long as any tensor uses the storage.
    """

    __slots__ = ("__weakref__", "host", "index", "nbytes")

    def __init__(self, host: Storage, index: int) -> None:
        self.host, self.index = host, index

    def label(self) -> Storage:
        """Returns a sim storage over the block's memory as it is now."""
        address, self.nbytes = _extent(self.host)
        ledgers[self.index].enter(self)
        storage = _pointing_at(address, context.DEVICES[self.index], self.nbytes)
        storage._block = self
        return storage


def adopt(host: Storage, index: int) -> Storage:
    """Turns host memory that nothing else uses into a storage on the device at `index`."""
    return Block(host, index).label()


def on_host(storage: Storage) -> Storage:
    try:
        return storage._block.host
    except AttributeError:  # This is a slice of a storage, which owns no memory.
        return _pointing_at(storage.data_ptr(), torch.device("cpu"), storage.nbytes())


def follow(storage: Storage) -> Storage:
    """Points `storage` at host memory that was resized: in place, if this torch allows that."""
    block = getattr(storage, "_block", None)
    if block is None or _extent(storage) == _extent(block.host):
        return storage
    moved = block.label()
    if not CAN_MOVE:
        return moved
    # torch swaps two sizes only if one of them is zero.
    storage._swap_data_ptr_(_pointing_at(0, storage.device, 0))
    storage._swap_data_ptr_(moved)
    return storage


def _extent(storage: Storage) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()
