"""torch's device guard. C++ asks it for its type in places where an exception aborts the process.

Two kinds can turn up there: a hook's, on its way out of a backward pass, and a signal handler's,
such as a timeout or a Ctrl-C. Both are caught as the method is looked up, and raised later.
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
# No Python function, because a signal handler could run at its start.
_answer = itertools.repeat(_C._autograd.DeviceType.PrivateUse1).__next__
_raise_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises what it finds after any call.


@untraced
def _lookups(caught: list[BaseException]) -> Iterator[object]:
    """Unlike a function, a generator resumes inside its `try`."""
    while True:
        try:
            # Not `while True`, whose jump Python 3.11 counts as outside the `try`.
            for method in itertools.repeat(_answer):
                yield method
                _raise_pending()
        except GeneratorExit:
            return
        except BaseException as error:
            # Without this frame: `assertRaises` clears those it sees, which ends a generator.
            caught.append(error.with_traceback(getattr(error.__traceback__, "tb_next", None)))


class _PerThread(threading.local):
    look_up: Any = None  # A name that the class lacked would make Python drop a pending exception.

    @untraced
    def __init__(self) -> None:
        self.caught: list[BaseException] = []
        self.look_up = _lookups(self.caught).__next__
        self.look_up()


_thread = _PerThread()


class Guard(_C._acc.DeviceGuard):  # type: ignore[misc]
    look_up = staticmethod(partial(methodcaller("look_up"), _thread))
    type_ = property(methodcaller("look_up"))


@untraced
def raise_caught() -> None:
    if _thread.caught:
        raise _thread.caught.pop() from None


def forget_caught() -> None:
    _thread.caught.clear()
