"""Implements torch's device guard, which C++ calls where an exception would abort the process.

Two kinds of exception can turn up when C++ asks for the device type: a hook's, on its way out of a
backward pass, and a signal handler's, such as a timeout or a Ctrl-C. Both are caught, here and in
`signals`, and raised later.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import torch

from .dispatcher import untraced

_C: Any = torch._C
_TYPE = _C._autograd.DeviceType.PrivateUse1
_raise_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises what it finds after any call.


@untraced
def _lookups(caught: list[BaseException], asked: dict[None, object]) -> Iterator[object]:
    """Yields the method for each lookup. A generator, unlike a function, resumes inside `try`."""
    answer = partial(asked.pop, None, _TYPE)  # A handler could run at a Python function's start.
    while True:
        try:
            # `while True` will not do, because Python 3.11 counts its jump as outside the `try`.
            for method in itertools.repeat(answer):
                asked[None] = _TYPE
                yield method
                _raise_pending()
        except GeneratorExit:
            return
        except BaseException as error:
            # This frame is dropped: `assertRaises` clears the frames it sees, which ends a
            # generator.
            caught.append(error.with_traceback(getattr(error.__traceback__, "tb_next", None)))


class _PerThread(threading.local):
    look_up: Any = None  # A name that the class lacked would make Python drop a pending exception.

    @untraced
    def __init__(self) -> None:
        self.caught: list[BaseException] = []
        self.asked: dict[None, object] = {}
        """This holds the answer from the method's lookup until the method's call."""
        self.look_up = _lookups(self.caught, self.asked).__next__
        self.look_up()()


_thread = _PerThread()


class Guard(_C._acc.DeviceGuard):  # type: ignore[misc]
    look_up = staticmethod(partial(methodcaller("look_up"), _thread))
    type_ = property(methodcaller("look_up"))


def catch_if_asked(error: BaseException) -> bool:
    """Keeps `error` for later if C++ is waiting for the device type, and returns whether it did."""
    if is_asked := bool(_thread.asked):
        _thread.caught.append(error)
    return is_asked


@untraced
def raise_caught() -> None:
    if _thread.caught:
        raise _thread.caught.pop() from None


def forget_caught() -> None:
    """Drops the caught exceptions, but raises a Ctrl-C, which is meant for the whole run."""
    _thread.caught[:] = [e for e in _thread.caught if isinstance(e, KeyboardInterrupt)][:1]
    raise_caught()
