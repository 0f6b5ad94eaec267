"""Lazy tensors, for `include_lazy=True`. No switch selects them: they go wherever the CPU does."""

from __future__ import annotations

import functools
import importlib

from .. import _devices
from .._devices.cpu import Cpu


class _Lazy(Cpu):
    type = "lazy"


def make_known() -> str:
    return _devices.KNOWN.setdefault(_Lazy.type, _Lazy()).type


@functools.cache
def start() -> None:
    """torch allows it once in a process."""
    importlib.import_module("torch._lazy.ts_backend").init()
