"""Finds out what a module changed when a test imported it for the first time.

A module's top-level code runs only once, so a later test that needs its effects cannot get them
back. The guard therefore has to tell those effects from the test's own.

Python holds a lock object around each import. While a test runs, the lock's class is replaced by
one that reads the state on the way in and on the way out. Unlike a wrapped loader, that leaves no
frame on the stack, so tracebacks and the `stacklevel` of warnings are as they would have been.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from .changes import same

_MACHINERY = vars(sys.modules["_frozen_importlib"])
# Python 3.15 has a second class, which it uses for a module inside a package.
_LOCKS: dict[str, Any] = {
    name: _MACHINERY[name]
    for name in ("_ModuleLockManager", "_HierarchicalLockManager")
    if name in _MACHINERY
}


class Import(NamedTuple):
    """One import that changed something, with every state's value on either side of it."""

    modules: list[str]
    """What it added to `sys.modules`. An import that fails may add those that it needed."""
    start: list[Any]
    end: list[Any]


class Watch:
    """A context manager that notes the imports of this thread that change what `read` returns.

    An import that another import sets off counts as a part of the outer one.
    """

    def __init__(self, read: Callable[[], list[Any]]) -> None:
        self.read, self.thread, self.is_importing = read, threading.get_ident(), False
        self.imports: list[Import] = []

    def __enter__(self) -> None:
        _watches.append(self)
        _MACHINERY.update(_WATCHED_LOCKS)

    def __exit__(self, error_type: object, *error: object) -> None:
        _watches.remove(self)
        if not _watches:
            _MACHINERY.update(_LOCKS)


_watches: list[Watch] = []  # There are several while one test runs another.


def innermost() -> Watch | None:
    return _watches[-1] if _watches else None


class WatchedLock:
    """Is mixed into Python's lock around the import of one module, to tell the watches too."""

    _name: str

    def __enter__(self) -> None:
        self.starts: dict[Watch, list[Any]] = {}
        self.known = len(sys.modules)
        for watch in () if self._name in sys.modules else tuple(_watches):
            if watch.thread == threading.get_ident() and not watch.is_importing:
                # The test may have mocked what a getter needs, and its import must still work.
                with contextlib.suppress(Exception):
                    self.starts[watch] = watch.read()
                    watch.is_importing = True
        super().__enter__()  # type: ignore[misc]

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)  # type: ignore[misc]
        for watch, start in self.starts.items():
            with contextlib.suppress(Exception):
                if not same(start, end := watch.read()):
                    watch.imports.append(Import([*sys.modules][self.known :], start, end))
            watch.is_importing = False


_WATCHED_LOCKS = {name: type(name, (WatchedLock, lock), {}) for name, lock in _LOCKS.items()}
