"""Copies the runner's surroundings to another process, so that code behaves the same there."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from typing import Any

from .. import _settings
from .._base import environment
from .._base.module_files import namespace_of
from . import boot


@dataclass(frozen=True)
class Surroundings:
    """Holds a process's environment, folder, path, arguments and settings, as JSON values."""

    environ: dict[str, str]
    cwd: str
    path: list[str]
    pinned: dict[str, str]
    """The folder of each imported module that `path` alone would now lead away from."""
    argv: list[str]
    settings: dict[str, Any]

    @classmethod
    def of_this_process(cls) -> Surroundings:
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return cls(
            environ=dict(os.environ),
            cwd=os.getcwd(),
            path=path,
            pinned=_shadowed(tuple(path)),
            argv=list(map(str, sys.argv)),
            settings=vars(_settings.current()),
        )

    def enter(self) -> None:
        environment.set_variables(self.environ)
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv
        boot.pin(self.pinned)
        _settings.adopt(_settings.Settings(**self.settings))


@functools.lru_cache(maxsize=1)
def _shadowed(path: tuple[str, ...]) -> dict[str, str]:
    """A module that is imported while the path stays the same needs no pin, so this is cached."""
    names = set()
    for folder in path:
        with contextlib.suppress(OSError):
            names |= {name.partition(".")[0] for name in os.listdir(folder or ".")}
    pinned = {}
    for name in names & sys.modules.keys() - {"__main__"}:
        module, found = namespace_of(name), PathFinder.find_spec(name, list(path))
        if (file := module.get("__file__")) and found and found.origin not in (None, file):
            folder = os.path.dirname(file)
            pinned[name] = os.path.dirname(folder) if "__path__" in module else folder
    return pinned
