"""All that a rank needs in order to run one test, and the folder that it comes in."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _settings
from .._errors import UsageError

SCRIPT = "__mp_main__"
"""The name of a test file that was run as a script. `multiprocessing` knows it too."""

importing = False
"""Whether this process is a child that is importing a test module."""


@dataclass(frozen=True)
class Job:
    module: str
    file: str
    cls: str
    test: str

    ranks: list[int]
    """Those that this machine's server starts."""
    group: dict[str, Any] | None
    """The fields of a `rendezvous.Group`; `None` for an isolated test."""
    threads: int
    seconds: float

    port: int
    token: str

    settings: dict[str, Any]
    environ: dict[str, str]
    cwd: str
    path: list[str]
    argv: list[str]
    warning_filters: list[list[Any]]
    coverage: dict[str, Any] | None

    def save(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(vars(self)), encoding="ascii")

    @classmethod
    def load(cls, folder: Path) -> Job:
        return cls(**json.loads((folder / "job.json").read_text(encoding="ascii")))

    def enter(self) -> None:
        """Gives this process the surroundings that the parent had when the test began."""
        for name in os.environ.keys() - self.environ.keys():
            del os.environ[name]
        os.environ.update(self.environ)
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv
        _settings.adopt(_settings.Settings(**self.settings))

    def import_class(self) -> Any:
        global importing
        importing = True
        try:
            found: Any = _import(self.module, self.file)
        except SystemExit:
            raise UsageError(
                f"{self.file} runs its tests, or exits, when a rank imports it. "
                'Put unittest.main() under if __name__ == "__main__".'
            ) from None
        finally:
            importing = False
        for name in self.cls.split("."):
            found = getattr(found, name)
        return found


def rank_file(folder: Path, rank: int, kind: str) -> Path:
    return folder / f"rank{rank}.{kind}"


def _import(name: str, file: str) -> object:
    """By name if that leads to the same file, and otherwise straight from the file."""
    try:
        known = _find(name)
    except (ImportError, ValueError):
        known = None
    if known is not None and os.path.realpath(known) == os.path.realpath(file):
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if name == SCRIPT:
        module.__spec__ = None
        sys.modules["__main__"] = module
    spec.loader.exec_module(module)
    return module


def _find(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    spec = importlib.util.find_spec(name)
    return None if spec is None else spec.origin
