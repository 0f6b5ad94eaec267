"""Gives out temporary folders that are removed even if this process is killed.

This file is also the script of the process that removes them. That process uses the standard
library alone, and does its work when the pipe from its parent closes.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


def lasting_folder() -> Path:
    """Returns a new folder that only its owner can read. It is removed when this process ends."""
    start()
    name = tempfile.mkdtemp(prefix="torchtestkit-")
    _tell(name, exists=True)
    return Path(name)


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yields such a folder, and removes it when the block ends."""
    folder = lasting_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _tell(str(folder), exists=folder.exists())


def start() -> int:
    """Returns the id of this process's janitor, which is started on the first call."""
    return _janitor_of(os.getpid()).pid


@functools.cache
def _janitor_of(pid: int) -> subprocess.Popen[bytes]:
    janitor = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,  # A signal to the runner's whole group must miss the janitor.
    )
    atexit.register(_dismiss, janitor, pid)
    return janitor


def _tell(folder: str, *, exists: bool) -> None:
    pipe = _janitor_of(os.getpid()).stdin
    with contextlib.suppress(OSError, ValueError):  # It has been killed, or dismissed.
        assert pipe is not None
        pipe.write(json.dumps([os.path.abspath(folder), exists]).encode() + b"\n")


def _dismiss(janitor: subprocess.Popen[bytes], owner: int) -> None:
    if owner == os.getpid():
        # Closing the pipe would not do, since a fork of this process may still hold it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            janitor.communicate(b"null\n", timeout=5)


def _serve() -> None:
    folders: set[str] = set()
    for order in map(json.loads, sys.stdin):
        if order is None:
            break
        (folders.add if order[1] else folders.discard)(order[0])
    deadline = time.monotonic() + 3
    # A child that has yet to notice its parent's end may still be writing there.
    while (left := list(filter(os.path.exists, folders))) and time.monotonic() < deadline:
        for folder in left:
            shutil.rmtree(folder, ignore_errors=True)
        time.sleep(0.01)


if __name__ == "__main__":
    _serve()
