"""All that a rank needs in order to run one test, and the folder that it comes in."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import _settings
from ..._base.errors import UsageError
from ..child import loading

importing = False
"""Whether this process is a child that is importing a test module."""


@dataclass(frozen=True)
class Job:
    module: str
    file: str
    pytest_asserts: bool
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
    device_origins: dict[str, tuple[str, str]]
    """By device type, the name and file of a module whose import registers it."""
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
            self._register_devices()
            found: Any = loading.load(self.module, self.file, pytest_asserts=self.pytest_asserts)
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

    def _register_devices(self) -> None:
        from ... import _devices

        for kind, (module, file) in self.device_origins.items():
            if kind not in _devices.KNOWN and file != self.file:
                loading.load(module, file, pytest_asserts=False)


def rank_file(folder: Path, rank: int, kind: str) -> Path:
    return folder / f"rank{rank}.{kind}"
