"""Lets a forked process run its own exit handlers, and none of its parent's.

The standard library has no public way to do this, so its private names are kept to this file.
"""

from __future__ import annotations

import atexit
import sys
import weakref
from typing import Any


def forget_inherited() -> None:
    """Is called just after a fork. A parent's handler would remove files that the parent uses."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.detach()
    finalize._registered_with_atexit = False
    # This handler is registered only at import. It leaves alone what other processes made.
    if (multiprocessing := sys.modules.get("multiprocessing.util")) is not None:
        atexit.register(multiprocessing._exit_function)


def run() -> None:
    """Is called before `os._exit`, which spares a process the slow teardown of all of torch."""
    atexit._run_exitfuncs()
