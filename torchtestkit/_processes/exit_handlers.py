"""Lets a forked process run its own exit handlers, and none of its parent's.

The standard library has no public way to do this, so its private names are kept to this file.
"""

from __future__ import annotations

import atexit
import sys
import weakref
from threading import Thread
from typing import Any


def forget_inherited() -> None:
    """Drops the parent's handlers after a fork, as they would remove files that the parent uses."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.detach()
    finalize._registered_with_atexit = False
    # This handler is registered only at import. It leaves alone what other processes made.
    if (multiprocessing := sys.modules.get("multiprocessing.util")) is not None:
        atexit.register(multiprocessing._exit_function)


def run() -> None:
    """Runs the exit handlers before `os._exit`, which skips them and torch's slow teardown."""
    atexit._run_exitfuncs()


def remove_temporary_files(seconds: float) -> None:
    """Runs the finalizers of `tempfile` and `multiprocessing`, and gives up after `seconds`.

    Other exit handlers are left out: one that ends a process group may hang or abort in a rank.
    """

    def finalize() -> None:
        weakref.finalize._exitfunc()  # type: ignore[attr-defined]
        if (multiprocessing := sys.modules.get("multiprocessing.util")) is not None:
            multiprocessing._run_finalizers()

    thread = Thread(target=finalize, daemon=True)
    thread.start()
    thread.join(seconds)
