"""Looks after the standard streams, and copes with a shell that allows few open files."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from .errors import UsageError

_PLENTY = 32


def fill_standard_ones() -> None:
    """Opens the null device on each of descriptors 0 to 2 that the shell has closed, as by `>&-`.

    Otherwise the next file to be opened gets that number, and native code prints into it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def flush_output() -> None:
    """Writes out what Python and native code have printed, which `os._exit` would drop."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    if os.name == "posix":
        _libc().fflush(None)


@functools.cache
def _libc() -> Any:
    import ctypes  # Most commands that import this file have no use for it.

    return ctypes.CDLL(None)


@contextlib.contextmanager
def shortage_explained() -> Iterator[None]:
    """Names the cause of an error in the block if few descriptors are free."""
    try:
        yield
    except Exception:
        try:
            _require(_PLENTY)
        except OSError:
            raise UsageError(
                "This process cannot open enough files and sockets to start ranks. "
                "Raise the limit, as with ulimit -n 1024."
            ) from None
        raise


def _require(count: int) -> None:
    """Raises `OSError` unless so many more descriptors can be opened."""
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
