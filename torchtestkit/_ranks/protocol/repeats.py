"""Lets a child repeat a set-up step from where the runner began it, and not from where it ended.

A child starts with the working directory and the variables that the runner has when the test's
turn comes. It then imports the test's module, and calls `setUpModule` and `setUpClass`, as the
runner has done already. A step such as `os.chdir("data")` would be applied twice. So the runner
notes what each step changed, and the child takes those changes back before it repeats the step.

A variable that the step created is not taken back. Code such as `os.environ.setdefault("PORT",
free_port())` then finds the runner's value, so that every rank has the same one.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from ..._base import paths

State = dict[str, str | None]
Changes = dict[str, tuple[str | None, str | None]]
"""For each variable that a step changed, and for the working directory: before, and after."""

_FOLDER = "="  # No variable has this name.

_noted: dict[str, Changes] = {}
_to_repeat: Mapping[str, Changes] | None = None
"""In a child or a server, this has what the runner noted."""
_before_import: dict[str, State] = {}


def noted(files: Iterable[str]) -> dict[str, Changes]:
    """Returns the steps of a child that imports these files, and runs the latest fixtures."""
    return {name: _noted[name] for name in (*files, "setUpModule", "setUpClass") if name in _noted}


def repeat(steps: Mapping[str, Changes]) -> None:
    """Makes this process one that repeats the runner's steps."""
    global _to_repeat
    _to_repeat = steps


@contextmanager
def step(name: str) -> Iterator[None]:
    """Surrounds a step, in the runner and in a child alike."""
    if _to_repeat is not None and not _to_repeat.get(name):  # There is nothing to take back.
        yield
        return
    before = _state()
    if _to_repeat is None:
        try:
            yield
        finally:
            _noted[name] = _changes(before, _state())
        return

    changes = _to_repeat[name]
    for key, (old, _) in changes.items():
        if old is not None:
            _set(key, old)
    try:
        yield
    finally:
        repeated = _state()
        for key, (old, new) in changes.items():
            # The step's own result stands, unless the runner has changed that again since, or
            # the step has added to a variable that it had created.
            has_grown = old is None and new is not None and new in (repeated.get(key) or "")
            if repeated.get(key) == old or before.get(key) != new or has_grown:
                _set(key, before.get(key))


def import_begins(file: str) -> None:
    """Is called as early in the import of a file as the kit can hear of it.

    That is just before the import under pytest, and otherwise at the file's own import of the kit.
    """
    if _to_repeat is None and file not in _before_import:
        _before_import[file] = _state()


def import_reaches_a_class(file: str) -> None:
    """No hook surrounds an import, so the step is taken to end at the module's first test class."""
    if _to_repeat is None and file not in _noted:
        after = _state()
        before = _before_import.pop(file, None) or after | {_FOLDER: str(paths.START)}
        # The folder is always noted, since a module that is imported later may leave it for good.
        _noted[file] = _changes(before, after) | {_FOLDER: (before[_FOLDER], after[_FOLDER])}


class Kept:
    """Keeps what a server's fixtures change in its surroundings, which each new job overwrites."""

    def __init__(self) -> None:
        self._state: State = {}
        self._path: list[str] = []

    def apply(self) -> None:
        for key, value in self._state.items():
            _set(key, value)
        sys.path[:0] = [entry for entry in self._path if entry not in sys.path]

    @contextmanager
    def noting(self) -> Iterator[None]:
        self.apply()
        before, path = _state(), set(sys.path) - set(self._path)
        try:
            yield
        finally:
            self._state |= {key: new for key, (_, new) in _changes(before, _state()).items()}
            self._path = [entry for entry in sys.path if entry not in path]


def _changes(before: State, after: State) -> Changes:
    pairs = {key: (before.get(key), after.get(key)) for key in {**before, **after}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _state() -> State:
    return {**os.environ, _FOLDER: paths.working_directory()}


def _set(key: str, value: str | None) -> None:
    if key == _FOLDER:
        if value is not None and os.path.isdir(value):
            os.chdir(value)
    elif value is None:
        os.environ.pop(key, None)
    else:
        os.environ[key] = value
