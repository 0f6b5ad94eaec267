"""Defines streams and events. They hold up no work, but tell the race checker what is in order."""

from __future__ import annotations

import time
from typing import Any

import torch

from . import context, current, findings
from .context import DeviceLike
from .dispatcher import untraced
from .ordering import host, lanes
from .ordering.lanes import Lane
from .ordering.timelines import Clock
from .stand_ins import metaclass_for

_NativeStream: Any = torch.Stream
_NativeEvent: Any = torch.Event
_TYPE = torch._C._autograd.DeviceType.PrivateUse1.value


def lane_of(stream: Any) -> Lane:
    return lanes.get(stream.device_index, stream.stream_id)


class Stream(_NativeStream):  # type: ignore[misc]
    @untraced
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **named: int) -> Any:
        context.launch()
        if not named:
            lane = lanes.take(context.index_of(device), priority)
            named = {"stream_id": lane.number, "device_index": lane.index}
        return super().__new__(cls, **named | {"device_type": _TYPE})

    @untraced
    def __init__(self, *args: object, **kwargs: object) -> None:
        self._contexts: list[StreamContext] = []

    @untraced
    def __enter__(self) -> Stream:
        self._contexts.append(StreamContext(self))
        self._contexts[-1].__enter__()
        return self

    @untraced
    def __exit__(self, *error: object) -> None:
        self._contexts.pop().__exit__()

    @property
    def priority(self) -> int:
        return lanes.priority_of(lane_of(self))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    @property
    def cuda_stream(self) -> int:
        """Stands for the stream's address, which is 0 for a default stream."""
        return int(self.stream_id and self.stream_id * context.MOST + self.device_index)

    native_handle = cuda_stream

    def is_capturing(self) -> bool:
        return False

    @untraced
    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    @untraced
    def wait_event(self, event: Any) -> None:
        event.wait(self)

    @untraced
    def wait_stream(self, stream: Any) -> None:
        lanes.current(self.device_index)  # In a hook, this does the waiting that autograd would.
        lane_of(self).wait_for(lane_of(stream).now())

    @untraced
    def query(self) -> bool:
        host.learn(lane_of(self).now())
        return True

    @untraced
    def synchronize(self) -> None:
        host.wait_for(lane_of(self).now())


class StreamContext:
    """Makes a stream current, and its device too, for the length of a block."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    @untraced
    def __enter__(self) -> None:
        if self.stream is not None:
            self._before = current_stream(self.stream.device_index), context.thread.current
            set_stream(self.stream)

    @untraced
    def __exit__(self, *error: object) -> None:
        if self.stream is not None:
            set_stream(self._before[0])
            current.exchange(self._before[1])


@untraced
def current_stream(device: DeviceLike = None) -> Stream:
    index = context.index_of(device)
    return Stream(stream_id=lanes.current(index).number, device_index=index)


@untraced
def default_stream(device: DeviceLike = None) -> Stream:
    return Stream(stream_id=0, device_index=context.index_of(device))


@untraced
def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        current.exchange(stream.device_index)
        lanes.make_current(lane_of(stream))


class Event(_NativeEvent):  # type: ignore[misc]
    @untraced
    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return super().__new__(cls, context.TYPE)

    @untraced
    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self._is_timed, self._time = enable_timing, 0.0
        self._moment: Clock = {}
        self._device: torch.device | None = None

    @property
    def device(self) -> torch.device | None:
        return self._device

    @property
    def cuda_event(self) -> int:
        return 0 if self._device is None else id(self)

    event_id = cuda_event

    @untraced
    def record(self, stream: Any = None) -> None:
        stream = current_stream() if stream is None else stream
        if self._device not in (None, stream.device):
            raise RuntimeError(
                f"Event device {self._device} does not match recording stream's device "
                f"{stream.device}."
            )
        self._device, self._time = stream.device, time.perf_counter()
        self._moment = lane_of(stream).now()

    @untraced
    def wait(self, stream: Any = None) -> None:
        lane_of(current_stream() if stream is None else stream).wait_for(self._moment)

    @untraced
    def query(self) -> bool:
        host.learn(self._moment)
        return True

    @untraced
    def synchronize(self) -> None:
        host.wait_for(self._moment)

    def elapsed_time(self, end_event: Event) -> float:
        """Returns the milliseconds that the CPU took, so that code which logs times can run."""
        if context.TYPE == "sim":
            raise findings.limit("the time that kernels take")
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._device is None or end_event._device is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1000 * (end_event._time - self._time)

    def ipc_handle(self) -> bytes:
        raise findings.limit("sharing an event with another process")


def _is_ours(device: DeviceLike) -> bool:
    return device is None or torch.device(device).type == context.TYPE


class _AnyStream(_NativeStream, metaclass=metaclass_for(_NativeStream)):  # type: ignore[misc,metaclass]
    """Takes the place of `torch.Stream`."""

    @untraced
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        named = dict(
            zip(("stream_id", "device_index", "device_type"), args, strict=False), **kwargs
        )
        if named.get("device_type") == _TYPE:
            return Stream(**named)
        if "device_type" not in named and _is_ours(args[0] if args else kwargs.get("device")):
            return Stream(*args, **kwargs)
        return _NativeStream.__new__(_NativeStream if cls is _AnyStream else cls, *args, **kwargs)


class _AnyEvent(_NativeEvent, metaclass=metaclass_for(_NativeEvent)):  # type: ignore[misc,metaclass]
    """Takes the place of `torch.Event`."""

    @untraced
    def __new__(cls, device: DeviceLike = None, **options: bool) -> Any:
        if _is_ours(device):
            return Event(**options)
        return _NativeEvent.__new__(_NativeEvent if cls is _AnyEvent else cls, device, **options)


def install() -> None:
    for name, stand_in in (("Stream", _AnyStream), ("Event", _AnyEvent)):
        stand_in.__module__, stand_in.__name__, stand_in.__qualname__ = "torch", name, name
        setattr(torch, name, stand_in)
