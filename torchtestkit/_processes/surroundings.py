"""Copies the runner's surroundings to another process, so that code behaves the same there."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import Any

from .. import _settings


@dataclass(frozen=True)
class Surroundings:
    """Holds a process's environment, folder, path, arguments and settings, as JSON values."""

    environ: dict[str, str]
    cwd: str
    path: list[str]
    argv: list[str]
    settings: dict[str, Any]

    @classmethod
    def of_this_process(cls) -> Surroundings:
        return cls(
            environ=dict(os.environ),
            cwd=os.getcwd(),
            path=[entry for entry in sys.path if isinstance(entry, str)],
            argv=list(map(str, sys.argv)),
            settings=vars(_settings.current()),
        )

    def enter(self) -> None:
        for name in os.environ.keys() - self.environ.keys():
            del os.environ[name]
        os.environ.update(self.environ)
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv
        _settings.adopt(_settings.Settings(**self.settings))
