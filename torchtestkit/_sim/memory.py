"""Simulates and counts device memory, as storages that are labelled sim and point at the host's."""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from typing import Any

import torch

from . import context
from .ordering.history import region_of
from .ordering.reuse import Allocation
from .ordering.timelines import Launch

Storage = Any

_pointing_at: Any = torch._C._construct_storage_from_data_pointer
CAN_MOVE = hasattr(torch.UntypedStorage, "_swap_data_ptr_")

# All ones is a NaN in nearly every floating dtype, but a harmless -1 in an integer.
_POISONS = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0x7F),
    **dict.fromkeys((torch.float8_e4m3fnuz, torch.float8_e5m2fnuz), 0x80),
    torch.bool: 1,
}
_NO_ALIAS = None, None


class Ledger:
    """Counts the bytes in use on one device."""

    unit = 1
    """The size of each block is rounded up to a multiple of this."""
    capacity: int | None = None

    def __init__(self) -> None:
        self.peak = self._used = self.ever_bytes = self.ever_blocks = 0
        self.kept = self.peak_kept = 0
        """This is the most that was in use since the cache was last emptied."""
        self.fraction = 1.0
        self._blocks: dict[weakref.ref[Block], Allocation] = {}
        # A finaliser in Python would swallow a timeout or a Ctrl-C that fell due inside it.
        self._freed: deque[weakref.ref[Block]] = deque()

    def used(self) -> int:
        while self._freed:
            try:
                allocation = self._blocks.pop(self._freed.popleft())
            except LookupError:  # Another thread was quicker, or `enter` was interrupted.
                continue
            self._release(allocation)
        return self._used

    def blocks(self) -> int:
        self.used()
        return sum(bool(allocation.nbytes) for allocation in list(self._blocks.values()))

    def check_room(self, nbytes: int) -> None:
        if self.capacity is not None and self.used() + nbytes > self.capacity * self.fraction:
            raise torch.OutOfMemoryError(
                f"{context.label()} out of memory. Tried to allocate {nbytes / 2**30:.2f} GiB. The "
                f"simulated GPU allows {self.capacity * self.fraction / 2**30:.2f} GiB, of which "
                f"{self._used / 2**30:.2f} GiB is in use."
            )

    def enter(self, block: Block, nbytes: int) -> Allocation:
        """Counts a new block, or the new memory of a block that was resized."""
        self.used()
        reference = weakref.ref(block, self._freed.append)
        if (before := self._blocks.get(reference)) is not None:
            self._release(before)
        allocation = Allocation(block.index, -(-nbytes // self.unit) * self.unit)
        self._blocks[reference] = allocation
        self._used += allocation.nbytes
        self.ever_bytes += allocation.nbytes
        self.ever_blocks += bool(nbytes)
        if self._used > self.peak or self._used > self.kept:
            self.peak, self.kept = max(self.peak, self._used), max(self.kept, self._used)
            self.peak_kept = max(self.peak_kept, self.kept)
        return allocation

    def _release(self, allocation: Allocation) -> None:
        self._used -= allocation.nbytes
        allocation.release()


ledgers = [Ledger() for _ in range(context.MOST)]


class Block:
    """Owns the host memory behind a sim storage. The storage holds its block as an attribute.

    torch keeps a storage's Python object for as long as any tensor uses the storage.
    """

    __slots__ = ("__weakref__", "alias", "history", "host", "index")

    def __init__(self, host: Storage, index: int) -> None:
        self.host, self.index = host, index

    def label(self) -> Storage:
        """Returns a sim storage over the block's memory as it is now."""
        self.alias: tuple[object, Any] = _NO_ALIAS
        """This pair holds the layout and dtype of the block's latest alias, and that alias."""
        address, nbytes = _extent(self.host)
        self.history = ledgers[self.index].enter(self, nbytes)
        storage = _pointing_at(address, context.DEVICES[self.index], nbytes)
        storage._block = self
        return storage


def adopt(host: Storage, index: int) -> Storage:
    """Turns host memory that nothing else uses into a storage on the device at `index`."""
    return Block(host, index).label()


def poison(host: Storage, start: int = 0, dtype: torch.dtype = torch.float32) -> None:
    """Fills memory that was never written, from the byte `start` on, so that reading it shows."""
    if (count := host.nbytes() - start) > 0:
        ctypes.memset(host.data_ptr() + start, _POISONS.get(dtype, 0xFF), count)


def on_host(storage: Storage) -> Storage:
    try:
        return storage._block.host
    except AttributeError:  # This is a slice of a storage, which owns no memory.
        return _pointing_at(storage.data_ptr(), torch.device("cpu"), storage.nbytes())


def forget_alias(storage: Storage) -> None:
    if (block := getattr(storage, "_block", None)) is not None:
        block.alias = _NO_ALIAS


def history_of(storage: Storage) -> Allocation | None:
    block = getattr(storage, "_block", None)
    return None if block is None else block.history


def use(tensor: torch.Tensor, writes: bool, launch: Launch) -> None:
    """Tells the race checker that `launch` reads or writes a sim tensor."""
    if (history := history_of(tensor.untyped_storage())) is not None:
        history.add((writes, region_of(tensor)), launch)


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
