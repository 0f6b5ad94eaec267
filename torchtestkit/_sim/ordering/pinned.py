"""Watches pinned host memory while a `non_blocking` copy to or from it may be in flight.

The CPU's operators never reach the simulator. So until the host waits, each tensor over that memory
has its class swapped for a subclass whose `__torch_function__` sees what is done with the tensor.
"""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..dispatcher import untraced, without_function_modes
from .history import History, Region, Use, region_of
from .timelines import HOST, Launch

_C: Any = torch._C

# These methods read the data, or hand it out, with no operator.
_READS = {"tolist", "numpy", "__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__", "__repr__"}
_READS |= {"__format__"}


class Pinned(History):
    """Is the history of one pinned storage, which holds it as an attribute."""

    __slots__ = ("__weakref__", "copies", "storage", "tensors", "users")

    def __init__(self, storage: Any) -> None:
        self.storage: Any = weakref.ref(storage)
        self.tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        """These are the tensors that are known to be over the storage, by their ids."""
        self.users = 0
        """The storage had this many users that were not in `tensors`, after the latest search."""
        self.copies: list[tuple[Region, Launch, Tensor]] = []
        """These hold what uploads read, if numpy could change the source unseen."""

    def bytes_in(self, region: Region) -> Tensor:
        assert region is not None
        offset, shape, strides, size = region
        whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self.storage())
        return whole.as_strided((*shape, size), (*(n * size for n in strides), 1), offset * size)


_in_flight: weakref.WeakValueDictionary[int, Pinned] = weakref.WeakValueDictionary()


def pin(tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage()
    vars(storage)["_pinned"] = Pinned(storage)
    return tensor


def history_of(tensor: Tensor) -> Pinned | None:
    """Returns `None` if the tensor's memory is pageable."""
    return vars(tensor.untyped_storage()).get("_pinned")


def begin_copy(tensor: Tensor, history: Pinned, writes: bool, launch: Launch) -> None:
    """Starts to watch the memory of `tensor`, which `launch` has been asked to read or write."""
    region = region_of(tensor)
    history.add((writes, region), launch)
    if writes:
        history.copies.clear()
    for known in (tensor, tensor._base):
        if known is not None:
            history.tensors[id(known)] = known
    _find_aliases(history)
    for known in list(history.tensors.values()):
        _watch(known)
    _in_flight[id(history)] = history
    # torch forbids resizing a storage from the moment that numpy shares it.
    if not writes and not tensor.untyped_storage().resizable():
        history.copies[:] = [copy for copy in history.copies if copy[0] != region]
        history.copies.append((region, launch, history.bytes_in(region).clone()))


def _before_numpy_shares(tensor: Tensor) -> None:
    """Keeps what the uploads in flight read, since numpy may change it from now on."""
    with without_function_modes():
        if (history := _watched_history(tensor)) is not None:
            kept = [region for region, _, _ in history.copies]
            for (writes, region), launch in history.unordered_with(HOST):
                if not writes and region not in kept:
                    history.copies.append((region, launch, history.bytes_in(region).clone()))


def _find_aliases(history: Pinned) -> None:
    """Finds the views that were made before the copy. The search is slow, so it is seldom made."""
    storage = history.storage()

    def strangers() -> int:  # The storage's own Python object is one of its users.
        return int(_C._storage_Use_Count(storage._cdata)) - 1 - len(history.tensors)

    if strangers() > history.users:
        for value in gc.get_objects():
            is_plain = type(value) in (Tensor, torch.nn.Parameter) and _C._has_storage(value)
            if is_plain and value.layout is torch.strided and value.untyped_storage() is storage:
                history.tensors[id(value)] = value
        history.users = strangers()


def release(checks: bool = True) -> None:
    """Stops watching the memory whose copies the host has waited for."""
    for key, history in list(_in_flight.items()) if _in_flight else ():
        copies, history.copies = history.copies, []
        if next(history.unordered_with(HOST), None) is None:
            del _in_flight[key]
            history.clear()
            for tensor in list(history.tensors.values()):
                _unwatch(tensor)
        history.copies = [copy for copy in copies if not HOST.follows(copy[1])]
        with without_function_modes():
            for region, launch, before in copies if checks else ():
                if not torch.equal(before, history.bytes_in(region)):
                    history.copies.clear()
                    raise history.changed_unseen(launch)


class _Watched:
    """Is the first base of each class that a watched tensor has."""

    __slots__ = ()

    @classmethod
    @untraced
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        watched = [x for x in tree_leaves((args, kwargs)) if isinstance(x, _Watched)]
        if not watched:  # The tensor is in a container that only torch's C++ can open.
            with _C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        with _as_they_were(watched):
            if (name := getattr(func, "__name__", "")) in _READS:
                _check(args[0], False, name)
                if name in ("numpy", "__array__"):
                    _before_numpy_shares(args[0])
                return func(*args, **kwargs)
            with _HostOperators():  # type: ignore[no-untyped-call]
                result = func(*args, **kwargs)
        with without_function_modes():
            for view in tree_leaves(result):
                if (history := _watched_history(view)) is not None:
                    history.tensors[id(view)] = view
                    _watch(view)
        return result


@functools.cache
def _watched_class(cls: type) -> type:
    names = {"__slots__": (), "__module__": cls.__module__, "_was": cls}
    names["__torch_function__"] = vars(_Watched)["__torch_function__"]
    return type(cls)(cls.__name__, (cls, _Watched), names)


def _watch(tensor: Any) -> None:
    if type(tensor) in (Tensor, torch.nn.Parameter):
        tensor.__class__ = _watched_class(tensor.__class__)


def _unwatch(tensor: Any) -> None:
    if isinstance(tensor, _Watched):
        tensor.__class__ = vars(type(tensor))["_was"]


@contextmanager
def _as_they_were(tensors: list[Any]) -> Iterator[None]:
    for tensor in tensors:
        _unwatch(tensor)
    try:
        yield
    finally:
        with without_function_modes():
            for tensor in tensors:
                if _watched_history(tensor) is not None:
                    _watch(tensor)


def _watched_history(value: object) -> Pinned | None:
    if isinstance(value, Tensor) and value.layout is torch.strided and _C._has_storage(value):
        history = history_of(value)
        return history if id(history) in _in_flight else None
    return None


def _check(value: Any, writes: bool, operator: str) -> None:
    with without_function_modes():
        if (history := _watched_history(value)) is not None:
            use: Use = writes, region_of(value)
            history.check(use, HOST.launch(operator))
            if writes:
                history.copies.clear()  # The write is elsewhere, or comes after a wait.


class _HostOperators(TorchDispatchMode):
    """Checks each operator that a call on a watched tensor runs."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import dynamo.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if _touches_data(func, name, args, kwargs):
            given = dict(
                zip((a.name for a in func._schema.arguments), args, strict=False), **kwargs
            )
            for argument in func._schema.arguments:
                writes = bool(argument.alias_info and argument.alias_info.is_write)
                for value in tree_leaves(given.get(argument.name)):
                    _check(value, writes, name)
        return func(*args, **kwargs)


def _touches_data(operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if operator.is_view or torch.Tag.inplace_view in operator.tags:
        return False
    if name in ("copy_", "_to_copy"):  # A copy to or from the device checks both ends by itself.
        ends = [x.device for x in args if isinstance(x, Tensor)] + [kwargs.get("device")]
        return all(device is None or device.type == "cpu" for device in ends)
    return not (name.endswith("_like") or name.startswith(("new_", "is_")))
