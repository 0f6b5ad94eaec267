"""Shows observers each collective and point-to-point call that this process makes, on any backend.

Every such call passes through one of the dispatcher's `c10d::` operators, whether it comes from
Python, from DDP's C++, from a functional collective or from compiled code. Each operator gets a
kernel here, just above the backends' own, which tells the observers and passes the call on.

Two things stay out of sight. A method of a backend itself skips the dispatcher, so observers learn
only that one was called. And a wait is seen only if it is `Work.wait()` in Python, on the work that
a function of `torch.distributed` returned. DDP and `wait_tensor` wait in C++.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from sys import _getframe
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from .untraced import untraced

_C: Any = torch._C
_IN_PLACE = ("tensors", "tensor")
_BACKEND_METHODS = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "barrier", "gather", "scatter"),
    *("allgather", "_allgather_base", "allgather_coalesced", "all_gather_single"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("alltoall", "alltoall_base", "all_to_all_single", "send", "recv", "recv_anysource"),
)


@dataclass(eq=False)
class Call:
    """Describes one call. It keeps its tensors alive, so an observer must not store it."""

    operator: str
    """This is the operator's name without its namespace, such as `allreduce_` or `send`."""
    arguments: dict[str, Any]
    """These have the names of the operator's schema, such as `root_rank` and `async_op`."""
    group: dist.ProcessGroup
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    """The tensors that the call may write. Those of a call that works in place are inputs too."""
    shows_wait: bool = False
    """Whether observers will hear of a wait for this call. If not, C++ may wait for it unseen."""
    caller: FrameType | None = None
    """This is the innermost frame of Python that has led to the call."""
    notes: dict[Observer, Any] = field(default_factory=dict)
    """What an observer leaves here, under itself, it gets back when the call is waited for."""


class Observer:
    """Hears of calls and waits, on the thread that makes them. Each method is optional."""

    def call_begins(self, call: Call) -> None:
        """Runs before the backend sees the call. What it raises refuses the call."""

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        """Runs once the backend has taken or refused the call, which may still be in flight."""

    def wait_begins(self, notes: Sequence[Any], timeout: timedelta | None) -> None:
        """Gets this observer's notes on the work's calls. A batch has several; unseen work none."""

    def wait_ended(self, notes: Sequence[Any], work: Any, error: BaseException | None) -> None:
        """Runs as `work.wait()` returns or raises."""

    def bypassed(self, method: str) -> None:
        """Runs before a method of a backend itself, whose call no observer will see."""


class _OfThisThread(threading.local):
    is_in_a_call = False
    batch: list[dict[Observer, Any]] | None = None
    """While a backend coalesces calls, this has their notes. One work will stand for them all."""


_observers: list[Observer] = []
_thread = _OfThisThread()
_notes_of: weakref.WeakKeyDictionary[Any, list[dict[Observer, Any]]] = weakref.WeakKeyDictionary()


def observe(observer: Observer) -> None:
    """Adds an observer for the rest of this process's life. Earlier observers hear first."""
    install()
    _observers.append(observer)


def notes_on(work: Any, observer: Observer) -> list[Any]:
    """Returns what `observer` would get in a wait for `work`."""
    return [notes[observer] for notes in _notes_of.get(work, ()) if observer in notes]


@functools.cache
def install() -> torch.library.Library:
    """Puts the hooks in place. The result is cached, as kernels last only as long as it does."""
    library = register_kernels()
    _watch_waits(_C._distributed_c10d.Work)
    _watch_batches(dist.ProcessGroup)
    for backend in filter(None, (vars(dist).get(f"ProcessGroup{b}") for b in ("Gloo", "NCCL"))):
        for method in filter(functools.partial(hasattr, backend), _BACKEND_METHODS):
            _watch_bypass(backend, method)
    return library


def register_kernels() -> torch.library.Library:
    """Puts a kernel before each of c10d's operators, for as long as the result lives."""
    library = torch.library.Library("c10d", "IMPL")
    for qualified in _C._dispatch_get_all_op_names():
        if qualified.startswith("c10d::"):
            name = qualified.removeprefix("c10d::")
            operator = getattr(torch.ops.c10d, name).default
            names = [argument.name for argument in operator._schema.arguments]
            if "process_group" in names:
                kernel = _kernel(name, names, operator._handle.redispatch_boxed)
                library.impl(name, kernel, "BackendSelect", with_keyset=True)
    return library


def _kernel(name: str, names: list[str], redispatch: Callable[..., Any]) -> Callable[..., Any]:
    backends = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)
    unbox_group, unbox_work = dist.ProcessGroup.unbox, _C._distributed_c10d.Work.unbox
    reads = [n for n in names if n in _IN_PLACE or (n.startswith("input") and "split" not in n)]
    writes = [n for n in names if n in _IN_PLACE or (n.startswith("output") and "split" not in n)]
    reads = [] if name.startswith("recv") else reads
    writes = [] if name == "send" else writes
    works_in_place = reads == writes == ["tensors"]  # DDP's call is one, and must be quick.
    torchs_functions = vars(dist.distributed_c10d)

    @untraced
    def kernel(keys: Any, *args: Any) -> Any:
        if _thread.is_in_a_call or not _observers:  # A backend may be built on another one.
            return redispatch(keys & backends, *args)
        arguments = dict(zip(names, args, strict=False))  # Defaults at the end are left out.
        if works_in_place:
            inputs = outputs = args[0]
        else:
            inputs, outputs = (_flat([arguments[n] for n in side]) for side in (reads, writes))
        call = Call(name, arguments, unbox_group(arguments["process_group"]), inputs, outputs)
        caller = call.caller = _getframe().f_back
        call.shows_wait = caller is not None and caller.f_globals is torchs_functions
        told, error = [], None
        _thread.is_in_a_call = True
        with _C.DisableTorchFunction():  # A test's modes must not hear what observers ask.
            try:
                for observer in _observers:
                    observer.call_begins(call)
                    told.append(observer)
                result = redispatch(keys & backends, *args)
            except BaseException as raised:
                error = raised
                raise
            finally:
                _thread.is_in_a_call = False
                for observer in told:
                    observer.call_ended(call, error)
                del error  # It refers to this frame, and so to the tensors.
        if _thread.batch is not None:
            _thread.batch.append(call.notes)
        elif result is not None and caller is not None and call.shows_wait:
            work = unbox_work(result[-1] if isinstance(result, tuple) else result)
            if work is not None:
                # The caller gets this very object if it is still alive when C++ returns. Kept in
                # the caller's frame, it lives that long, and holds its tensors no longer.
                caller.f_locals["_ttk_work"] = work
                _notes_of[work] = [call.notes]
        return result

    return kernel


def _flat(values: list[Any]) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    for value in values:
        tensors += _flat(value) if isinstance(value, list) else [value]
    return tensors


def _watch_waits(cls: Any) -> None:
    original = cls.wait

    # pybind11 knows by the names `wait` and `self` that this is no subclass's override.
    @untraced
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _thread.is_in_a_call:
            return original(self, *args, **kwargs)
        timeout = args[0] if args else kwargs.get("timeout")
        calls = _notes_of.get(self, ()) if type(self) is cls else ()
        heard = [(o, [notes[o] for notes in calls if o in notes]) for o in _observers]
        for observer, notes in heard:
            observer.wait_begins(notes, timeout or None)  # To torch, zero means no limit.
        try:
            result = original(self, *args, **kwargs)
        except BaseException as error:
            for observer, notes in heard:
                observer.wait_ended(notes, self, error)
            raise
        for observer, notes in heard:
            observer.wait_ended(notes, self, None)
        return result

    cls.wait = wait


def _watch_batches(cls: Any) -> None:
    start, end = cls._start_coalescing, cls._end_coalescing

    @untraced
    def _start_coalescing(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        _thread.batch = []

    @untraced
    def _end_coalescing(self: Any, *args: Any, **kwargs: Any) -> Any:
        batch, _thread.batch = _thread.batch, None
        work = end(self, *args, **kwargs)
        if batch and work is not None:
            _notes_of[work] = batch
        return work

    cls._start_coalescing, cls._end_coalescing = _start_coalescing, _end_coalescing


def _watch_bypass(backend: Any, name: str) -> None:
    original = getattr(backend, name)

    @untraced
    def method(*args: Any, **kwargs: Any) -> Any:
        for observer in () if _thread.is_in_a_call else _observers:
            observer.bypassed(name)
        return original(*args, **kwargs)

    setattr(backend, name, method)
