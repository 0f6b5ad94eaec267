"""Keeps a signal handler's exception, such as a timeout or a Ctrl-C, from aborting the process.

C++ runs pending handlers between looking up the device guard's method and calling it, where no
Python frame can catch what they raise. So each handler is wrapped, out of sight of whoever sets or
reads it.
"""

from __future__ import annotations

import importlib
import signal
import threading
from types import FrameType
from typing import Any

from . import guard
from .dispatcher import untraced

# The module below `signal` is patched, because `signal`'s functions may be imported by name.
_native: Any = importlib.import_module("_signal")


class _Wrapped:
    def __init__(self, handler: Any) -> None:
        self.handler = handler

    @untraced
    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException as error:
            if not guard.catch_if_asked(error):
                raise


def install() -> None:
    set_handler, get_handler = _native.signal, _native.getsignal

    def set_wrapped(number: int, handler: Any, /) -> Any:
        return _unwrapped(set_handler(number, _Wrapped(handler) if callable(handler) else handler))

    _native.signal = set_wrapped
    _native.getsignal = lambda number, /: _unwrapped(get_handler(number))
    # Only the main thread may set a handler.
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            if callable(handler := get_handler(number)):
                set_wrapped(number, handler)


def _unwrapped(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _Wrapped) else handler
