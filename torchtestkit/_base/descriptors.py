"""Copes with a shell that has closed a standard stream, or that allows few open files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from .errors import UsageError

_PLENTY = 32


def fill_standard_ones() -> None:
    """Opens the null device on each of descriptors 0 to 2 that the shell has closed, as by `>&-`.

    Otherwise the next file to be opened gets that number, and native code prints into it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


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
