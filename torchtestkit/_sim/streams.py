"""Simulates streams and events. Work is done when its call returns, so nothing needs ordering."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from . import context
from .dispatcher import untraced


class Event:
    def __init__(self, *options: bool, **named: bool) -> None:
        """Takes CUDA's options, none of which matters here."""

    def record(self, stream: object = None) -> None:
        pass

    def wait(self, stream: object = None) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        context.wait()

    def elapsed_time(self, end: Event) -> NoReturn:
        raise context.Unsupported("the time that kernels take")


class Stream(torch.Stream):
    @untraced
    def __new__(cls, device: context.DeviceLike = None, priority: int = 0) -> Stream:
        return super().__new__(cls, torch.device(context.TYPE, context.index_of(device)))

    def __init__(self, device: context.DeviceLike = None, priority: int = 0) -> None:
        pass

    def record_event(self, event: Any = None) -> Any:
        return event or Event()

    def wait_event(self, event: object) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass

    def synchronize(self) -> None:
        context.wait()
