"""Implements a process group whose ranks are threads of this process."""

from __future__ import annotations

import functools
import itertools
import threading
import uuid
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_c10d: Any = torch._C._distributed_c10d
_ProcessGroup: Any = dist.ProcessGroup  # Its stubs differ from one version of torch to the next.

_BITWISE = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
_ARITHMETIC = {"SUM": torch.add, "AVG": torch.add, "PRODUCT": torch.mul}
_FOLDS: dict[str, Any] = _BITWISE | _ARITHMETIC | {"MIN": torch.minimum, "MAX": torch.maximum}


class Abandoned(BaseException):
    """Ends a rank that waits for another rank that has failed."""


class Meetings:
    """Lets the threads of one test hand each other values, and notices when none can go on."""

    def __init__(self, threads: int) -> None:
        self._changed = threading.Condition()
        self._running, self._is_abandoned = threads, False
        self._open: dict[object, dict[int, Any]] = defaultdict(dict)

    def meet(self, key: object, rank: int, size: int, call: str, value: Any) -> list[Any]:
        """Waits until `size` ranks have come with `key`, and returns their values by rank."""
        with self._changed:
            present = self._open[key]
            present[rank] = call, value
            if len(present) == size:
                del self._open[key]
            self._changed.notify_all()
            while len(present) < size:
                if self._is_abandoned:
                    raise Abandoned
                if sum(map(len, self._open.values())) >= self._running:
                    self._is_abandoned = True
                    absent = sorted({*range(size)} - {*present})
                    raise RuntimeError(f"Deadlock: ranks {absent} of the group never call {call}.")
                self._changed.wait()
        calls, values = zip(*(present[each] for each in range(size)), strict=True)
        if len({*calls}) > 1:
            raise RuntimeError(
                f"The ranks disagree about a collective. By rank, they call {calls}."
            )
        return list(values)

    def leave(self, has_failed: bool) -> None:
        with self._changed:
            self._running -= 1
            self._is_abandoned |= has_failed
            self._changed.notify_all()


class ThreadGroup(_ProcessGroup):  # type: ignore[misc]
    """Has each rank copy its tensors for all the others, and then work out its own result."""

    def __init__(self, meetings: Meetings, store: Any, rank: int, size: int, timeout: Any) -> None:
        super().__init__(rank, size)
        self._meetings, self._calls = meetings, itertools.count()
        self._key = store.compare_set("key", "", uuid.uuid4().hex)  # The first rank's value stays.
        self._names = dist.distributed_c10d._world.pg_names

    @property
    def group_name(self) -> Any:
        return self._names[self]

    def getBackendName(self) -> str:
        return "threaded"

    def _share(self, call: str, tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        """Returns each rank's `tensors`. A copy on the host is safe to read from any stream."""
        copies = [tensor.detach().to("cpu", copy=True) for tensor in tensors]
        key = self._key, next(self._calls)
        return self._meetings.meet(key, self.rank(), self.size(), call, copies)

    def barrier(self, opts: Any = None) -> Any:
        return _done([], self._share("barrier", [])[0])

    def broadcast(self, tensors: Any, opts: Any = None) -> Any:
        root = opts.rootRank if opts else 0
        return _done(tensors, self._share(f"broadcast from {root}", tensors)[root])

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        by_tensor = zip(*self._share("all_reduce", tensors), strict=True)
        return _done(tensors, [_reduced(parts, opts) for parts in by_tensor])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _done(outputs[0], [own[0] for own in self._share("all_gather", inputs)])

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Any:
        parts = [own[0] for own in self._share(f"gather to {opts.rootRank}", inputs)]
        return _done(outputs[0], parts) if self.rank() == opts.rootRank else _done([], [])

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Any:
        shared = self._share(f"scatter from {opts.rootRank}", inputs[0] if inputs else [])
        return _done(outputs, [shared[opts.rootRank][self.rank()]])

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        parts = [own[self.rank()] for own in self._share("reduce_scatter", inputs[0])]
        return _done(outputs, [_reduced(parts, opts)])

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _done(outputs, [own[self.rank()] for own in self._share("all_to_all", inputs)])

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_sizes: Any, input_sizes: Any, opts: Any = None
    ) -> Any:
        sizes = [] if input_sizes is None else [*map(int, input_sizes)]  # A tensor is accepted too.
        parts = input.split(sizes) if sizes else input.tensor_split(self.size())
        shared = self._share("all_to_all_single", parts)
        return _done([output], [torch.cat([own[self.rank()] for own in shared])])

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        by_tensor = zip(*self._share("all_gather", inputs), strict=True)
        return _done(outputs, [torch.stack(parts) for parts in by_tensor])

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        by_tensor = zip(*self._share("reduce_scatter", inputs), strict=True)
        wholes = [_reduced(parts, opts).reshape(self.size(), -1) for parts in by_tensor]
        return _done(outputs, [whole[self.rank()] for whole in wholes])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [input], opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Any:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    allreduce_coalesced = allreduce
    # Older versions of torch call the same methods by these names.
    alltoall_base = all_to_all_single
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced


def _reduced(parts: Sequence[Tensor], opts: Any) -> Tensor:
    name = opts.reduceOp.op.name if opts else "SUM"
    if name not in _FOLDS:
        raise NotImplementedError(f"Ranks that are threads cannot reduce with {name}.")
    total: Tensor = functools.reduce(_FOLDS[name], parts)
    return total / len(parts) if name == "AVG" else total


def _done(outputs: Sequence[Tensor], values: Sequence[Tensor]) -> Any:
    """Writes `values` into `outputs`, and returns a `Work` that has ended."""
    for output, value in zip(outputs, values, strict=True):
        output.detach().copy_(value.reshape(output.shape))
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(list(outputs))
    return _c10d._create_work_from_future(future)
