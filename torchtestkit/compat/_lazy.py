"""Adds the lazy device for `include_lazy=True`. No switch selects it: it follows the CPU."""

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
    """Starts the lazy backend, which torch allows only once in a process."""
    importlib.import_module("torch._lazy.ts_backend").init()
