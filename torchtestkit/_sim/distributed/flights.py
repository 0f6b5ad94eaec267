"""Tells the race checker of each collective, from its call until the wait for its work."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..._devices import collective_calls
from ..._devices.collective_calls import Call
from .. import memory, tensors
from ..dispatcher import untraced
from ..ordering import host, lanes
from ..ordering.timelines import Timeline
from . import nccl
from .flight import Channel, Flight

_GLOOS_CALLS = 64  # gloo orders no two calls. Taking timelines in turn only bounds the clocks.


class _OfThisThread(threading.local):
    flight: Flight


_thread = _OfThisThread()
_gloos_channels = itertools.cycle([Channel("gloo") for _ in range(_GLOOS_CALLS)])


def install() -> None:
    collective_calls.observe(_ordering)
    _count_as_waits(dist.Work)


def launching() -> Flight:
    """Returns the flight of the call that this thread is making."""
    return _thread.flight


class _Ordering(collective_calls.Observer):
    def call_begins(self, call: Call) -> None:
        placed = [x for x in (*call.inputs, *call.outputs) if tensors.is_on_device(x)]
        if not placed:
            return
        if is_nccl := nccl.serves(call.group):
            nccl.refuse(call)
        channel = (
            nccl.channel_of(call, placed[0].get_device()) if is_nccl else next(_gloos_channels)
        )
        lane = lanes.current(placed[0].get_device())
        is_apart = call.shows_wait and call.arguments.get("async_op", True)
        timeline: Timeline = channel if is_apart else lane
        timeline.wait_for(before := lane.now())
        launch = timeline.launch(call.operator.strip("_"))
        for writes, side in ((False, call.inputs), (True, call.outputs)):
            for tensor in filter(tensors.is_on_device, side):
                memory.use(tensor, writes and _is_written(call), launch)
                if not call.shows_wait:
                    _forget(tensor)
        holds_host = not is_nccl or call.operator == "barrier"
        _thread.flight = call.notes[self] = Flight(
            operator=call.operator,
            channel=channel,
            index=lane.index,
            outputs=call.outputs,
            shows_wait=call.shows_wait,
            end=timeline.now(),
            known_to_the_host=before if holds_host else {},
        )

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        vars(_thread).pop("flight", None)
        if error is not None and self in call.notes:  # A call that was refused is not in flight.
            for tensor in filter(tensors.is_on_device, (*call.inputs, *call.outputs)):
                _forget(tensor)

    def wait_ended(self, notes: Sequence[Flight], work: Any, error: BaseException | None) -> None:
        for flight in notes:
            if error is None:
                flight.channel.finish(work)
            lanes.current(flight.index).wait_for(flight.end)
            host.learn(flight.known_to_the_host)


_ordering = _Ordering()


def _flight_of(work: Any) -> Flight | None:
    return next(iter(collective_calls.notes_on(work, _ordering)), None)


def _is_written(call: Call) -> bool:
    """The root of a broadcast only reads its tensor."""
    return call.operator != "broadcast_" or call.arguments["root_rank"] != call.group.rank()


def _forget(tensor: torch.Tensor) -> None:
    """Gives a tensor the benefit of the doubt, since C++ may wait for it on any stream."""
    if (history := memory.history_of(tensor.untyped_storage())) is not None:
        history.clear()


def _count_as_waits(cls: Any) -> None:
    """A program may also learn of the end through the work's future, or by polling."""
    native = {name: getattr(cls, name) for name in ("get_future", "is_completed", "result")}

    # pybind11 knows by these names, and by `self`, that they are no subclass's overrides.
    @untraced
    def get_future(self: Any) -> Any:
        if (flight := _flight_of(self)) is None:
            return native["get_future"](self)
        # A future's waits and callbacks are in C++, so the wait comes now. Each callback then runs
        # at once, on the caller's thread and stream.
        self.wait()
        done: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
        done.set_result(flight.outputs)
        return done

    @untraced
    def is_completed(self: Any) -> bool:
        if (flight := _flight_of(self)) is None:
            return bool(native["is_completed"](self))
        if not (native["is_completed"](self) or flight.ends_only_in_a_wait):
            return False
        flight.channel.finish(self)
        host.learn(flight.end)
        return True

    @untraced
    def result(self: Any) -> Any:
        flight = _flight_of(self)
        return native["result"](self) if flight is None else flight.outputs

    cls.get_future, cls.is_completed, cls.result = get_future, is_completed, result
