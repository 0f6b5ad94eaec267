"""Provides the backend "nccl": gloo underneath, with NCCL's name, order and refusals.

The refusals and their texts follow torch's `ProcessGroupNCCL`.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from collections import deque
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl
import torch.distributed as dist

from ..._devices.collective_calls import Call
from .. import context, findings, tensors
from ..dispatcher import untraced
from ..ordering import host
from ..ordering.timelines import Clock
from .flight import Channel, Flight

VERSION = 2, 27, 0

_c10d: Any = dist.distributed_c10d
_native: Any = torch._C._distributed_c10d
_gloos_wait = _native.Work.wait

_FLOAT8 = {torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz}
_DTYPES = {torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool, *_FLOAT8}
_DTYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_ABSENT = {"recv_any_source_": "recvAnysource", "allgather_coalesced_": "allgather_coalesced"}
# torch copies these lists to or from a flat buffer, so their tensors may be strided.
_COPIED = {"allgather_": "outputs", "reduce_scatter_": "inputs"}


class _Options:
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()
        self._timeout = _c10d.default_pg_nccl_timeout
        self.global_ranks_in_group: list[int] = []
        self.group_name = ""


_backends: weakref.WeakSet[Any] = weakref.WeakSet()


class _IsMadeHere(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _native.ProcessGroupGloo) and value in _backends


class ProcessGroupNCCL(metaclass=_IsMadeHere):
    """Makes a gloo backend, which passes for NCCL's while torch sets a group up."""

    Options = _Options

    def __new__(cls, store: Any, rank: int, size: int, options: Any = None) -> Any:
        options = options if isinstance(options, _Options) else _Options()
        backend = _native.ProcessGroupGloo(store, rank, size, timeout=options._timeout)
        backend.options.global_ranks_in_group = options.global_ranks_in_group
        backend.options.group_name = options.group_name
        _backends.add(backend)
        return backend


_finished: weakref.WeakSet[Any] = weakref.WeakSet()


class _Stream(Channel):
    """Runs its calls in order, as NCCL's stream does, where gloo would run two at a time."""

    __slots__ = ("_works", "index")

    def __init__(self, index: int) -> None:
        super().__init__("NCCL's stream")
        self.index = index
        self._works: deque[Any] = deque()

    def add(self, work: Any) -> None:
        self._works.append(work)

    def finish(self, work: Any = None) -> None:
        while self._works and (work is None or work in self._works):
            if (oldest := self._works.popleft()) not in _finished:
                _gloos_wait(oldest)
                _finished.add(oldest)


class _Communicator:
    def __init__(self) -> None:
        self.streams: dict[object, _Stream] = {}
        self.checked: set[int] = set()
        """These ranks are known to be on another device than this one."""


_communicators: weakref.WeakKeyDictionary[Any, _Communicator] = weakref.WeakKeyDictionary()


def install() -> None:
    _c10d._NCCL_AVAILABLE = True
    _c10d.default_pg_nccl_timeout = _c10d.default_pg_nccl_timeout or timedelta(minutes=10)
    for module in (_c10d, dist, _native):
        vars(module)["ProcessGroupNCCL"] = ProcessGroupNCCL
    if hasattr(_c10d, "_create_nccl2_process_group"):  # torch 2.16 has a second NCCL backend.
        _c10d._create_nccl2_process_group = _c10d._create_nccl_process_group
    _native.ProcessGroupGloo.perform_nocolor_split = lambda backend, device: None
    for module in (_c10d, dist, sys.modules["torch.distributed.device_mesh"]):
        vars(module)["split_group"] = split_group
    vars(torch.cuda.nccl)["version"] = lambda: VERSION
    _native.Work.wait = wait
    host.other_work.append(_finish_all)


def split_group(
    parent_pg: Any = None,
    split_ranks: list[list[int]] | None = None,
    timeout: timedelta | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
    backend: str | None = None,
) -> Any:
    """Makes the groups afresh, since gloo cannot split as NCCL does. A `DeviceMesh` calls this."""
    if not split_ranks:
        raise ValueError("split_ranks cannot be None or empty")
    parent, own = parent_pg or _c10d.GroupMember.WORLD, None
    for ranks in split_ranks:
        group = dist.new_group(
            [dist.get_global_rank(parent, rank) for rank in ranks],
            timeout,
            backend or _c10d._world.pg_map[parent][0],
            use_local_synchronization=parent.size() < dist.get_world_size(),
            group_desc=group_desc,
        )
        own = group if parent.rank() in ranks else own
    return own


@untraced
def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Lets work be waited for again, as NCCL's can be. gloo would wait for a second message."""
    if self in _finished:
        return True
    result = _gloos_wait(self, *args, **kwargs)
    _finished.add(self)
    return result


def serves(group: Any) -> bool:
    return "cuda:nccl" in _c10d._world.pg_backend_config.get(group, "")


def channel_of(call: Call, index: int) -> Channel:
    streams = _communicators.setdefault(call.group, _Communicator()).streams
    key = index, call.arguments.get("src"), call.arguments.get("dst")
    return streams.get(key) or streams.setdefault(key, _Stream(index))


def _finish_all(index: int) -> list[Clock]:
    every = [stream for one in list(_communicators.values()) for stream in one.streams.values()]
    for stream in (own := [stream for stream in every if stream.index == index]):
        stream.finish()
    return [stream.now() for stream in own]


def refuse(call: Call) -> None:
    """Raises what NCCL would for `call`, which has at least one tensor on the device."""
    if absent := _ABSENT.get(call.operator):
        raise RuntimeError(f"ProcessGroupNCCL does not support {absent}")
    given = [*call.inputs, *call.outputs]
    if not all(map(tensors.is_on_device, given)):
        raise ValueError("Tensors must be CUDA and dense")
    if len({tensor.device for tensor in given}) > 1:
        raise ValueError("Tensors must be on the same device")
    for side in {"inputs", "outputs"} - {_COPIED.get(call.operator)}:
        for tensor in getattr(call, side):
            _refuse_strides(tensor, is_between_two=call.operator in ("send", "recv_"))
    for dtype in {tensor.dtype for tensor in given} - _DTYPES:
        raise TypeError(f"Input tensor data type is not supported for NCCL process group: {dtype}")
    if "coalesced" not in call.operator and len({tensor.dtype for tensor in given}) > 1:
        raise TypeError("output tensor must have the same type as input tensor")
    if "reduce_op" in call.arguments:
        _refuse_reduction(reduction_of(call.arguments), given[0].dtype)


def _refuse_strides(tensor: torch.Tensor, *, is_between_two: bool) -> None:
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    if any(tensor.is_contiguous(memory_format=one) for one in formats):
        return
    if not is_between_two:
        raise ValueError("Tensors must be contiguous")
    if not tensors.is_dense(tensor):
        raise ValueError("Tensors for P2P must be non-overlapping and dense")
    warnings.warn("Detected non-contiguous tensor in P2P operations.", stacklevel=2)


def reduction_of(arguments: dict[str, Any]) -> str:
    """Returns the name of a call's reduction, such as `SUM`."""
    return str(_native.ReduceOp.RedOpType(arguments["reduce_op"].op()).name)


def _refuse_reduction(name: str, dtype: torch.dtype) -> None:
    if name in ("BAND", "BOR", "BXOR"):
        raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
    if name == "AVG" and dtype == torch.bool:
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    if name == "PREMUL_SUM":  # Its factor is hidden from Python.
        raise findings.limit("ReduceOp.PREMUL_SUM")
    if dtype in _FLOAT8:
        raise RuntimeError("Unsupported Float8 type for NCCL reduction")


def prepare(flight: Flight, group: Any, arguments: dict[str, Any]) -> None:
    """Does what must precede a call: connecting to its ranks, and ending the calls before it."""
    if flight.is_between_two:
        _connect(group, flight.index, {arguments.get("src", arguments.get("dst"))}, waits=False)
        return
    if flight.operator != "barrier":  # A barrier has no tensor of the user's to name a device.
        _connect(group, flight.index, set(range(group.size())), waits=True)
    flight.channel.finish()


def _connect(group: Any, index: int, ranks: set[Any], *, waits: bool) -> None:
    """Refuses two ranks on one device. Without waiting, only the later of the two finds out."""
    checked, store = _communicators[group].checked, group.get_group_store()
    if others := ranks - checked - {group.rank()}:
        store.set(f"simulated device of {group.rank()}", str(index))
    for rank in sorted(others):
        key = f"simulated device of {rank}"
        if waits or store.check([key]):
            if int(store.get(key)) == index:
                raise dist.DistBackendError(
                    f"NCCL error: invalid usage. Duplicate GPU detected : rank {group.rank()} and "
                    f"rank {rank} both on CUDA device {context.DEVICES[index]}. Give each rank its "
                    "own, as with torch.cuda.set_device(local_rank)."
                )
            checked.add(rank)
