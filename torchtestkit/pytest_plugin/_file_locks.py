"""Lets a runner and its children share a file lock that a fixture holds until its teardown.

Each of those processes may set up the same fixture, and the second would wait for the first for
ever. So the holder leaves a note, and the others go on as if they had the lock. A lock that is
let go before the fixture yields gets no note, and excludes as usual.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep  # They are bound now, because a fixture may mock them.
from typing import Any

import pytest

with suppress(ImportError):  # Windows has no such module.
    import fcntl

_PATIENCE = 2.0  # A call that must not block still gives the holder this long to reach its yield.


class FileLocks:
    def __init__(self, folder: Callable[[], str]) -> None:
        """`folder` returns the folder for notes, which belongs to one runner and its children."""
        self._folder = folder
        self._taken: dict[int, Path] | None = None
        """During a fixture's set-up, this has the note for each descriptor that it has locked."""

    @contextmanager
    def sharing(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Surrounds the set-up of a fixture."""
        if sys.modules.get("fcntl") is None or self._taken is not None:
            yield
            return
        ours = {name: partial(self._lock, getattr(fcntl, name)) for name in ("flock", "lockf")}
        vars(fcntl).update(ours)
        taken: dict[int, Path] = {}
        self._taken = taken
        try:
            yield
        finally:
            self._taken = None
            for name, stand_in in ours.items():
                if getattr(fcntl, name) is stand_in:  # The fixture may have patched it too.
                    setattr(fcntl, name, stand_in.args[0])
        for descriptor, note in taken.items():
            with suppress(OSError):  # Closing a file lets go of its lock.
                if self._note(descriptor) == note:
                    note.write_text(str(os.getpid()), encoding="ascii")
                    request.addfinalizer(partial(note.unlink, missing_ok=True))

    def _lock(self, lock: Callable[..., None], file: Any, operation: int, *span: int) -> None:
        if (taken := self._taken) is None:
            return lock(file, operation, *span)
        descriptor = file if isinstance(file, int) else file.fileno()
        taken.pop(descriptor, None)
        if not operation & fcntl.LOCK_EX or any(span):
            return lock(file, operation, *span)
        note, began = self._note(descriptor), monotonic()
        while True:
            try:
                lock(file, operation | fcntl.LOCK_NB)
            except BlockingIOError:
                if _names_another_process(note):
                    return None
                if operation & fcntl.LOCK_NB and monotonic() > began + _PATIENCE:
                    raise
                sleep(0.01)
            else:
                taken[descriptor] = note
                return None

    def _note(self, descriptor: int) -> Path:
        found = os.fstat(descriptor)
        return Path(self._folder(), f"locked-{found.st_dev}-{found.st_ino}")


def _names_another_process(note: Path) -> bool:
    """A holder that was killed has left its note behind."""
    try:
        os.kill(pid := int(note.read_text(encoding="ascii")), 0)
    except (OSError, ValueError):
        return False
    return pid != os.getpid()
