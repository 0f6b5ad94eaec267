"""Notices that a library which the warm process may hold has been changed, added or removed."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ..._base.paths import is_installed

_KIT = Path(__file__).parents[2]


class Libraries:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self.add(map(str, _KIT.rglob("*.py")))
        self._installed = _installed()

    def add(self, files: Iterable[str]) -> None:
        self._stamps |= {file: _stamp(file) for file in files if file not in self._stamps}

    def changed(self) -> list[str]:
        """Returns the files and packages that differ from when they were first seen."""
        edited = [file for file, stamp in self._stamps.items() if _stamp(file) != stamp]
        return edited or sorted(self._installed ^ _installed())


def _installed() -> set[str]:
    """A package's version is in the name of its `dist-info` folder."""
    folders = [folder for folder in sys.path if is_installed(folder) and os.path.isdir(folder)]
    names = (os.path.join(folder, name) for folder in folders for name in os.listdir(folder))
    return {name for name in names if not name.endswith("__pycache__")}


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
