"""Spells a file's path for messages and for test ids."""

from __future__ import annotations

import functools
import os
from os import getcwd  # Bound early, so that a test's mock of it sees no calls from the kit.
from pathlib import Path

_MARKERS = ("pyproject.toml", "setup.py", ".git")
_SITES = {"site-packages", "dist-packages"}
START = Path.cwd()
"""The working directory when the kit was imported, which is where the run began."""


@functools.cache
def from_root(file: str) -> str:
    """Returns the path of `file` relative to its project's root or to `site-packages`.

    Failing those, the path is relative to the run's folder, or is only the file's name.
    """
    path = Path(file).absolute()
    for folder in path.parents:
        if folder.name in _SITES or any((folder / marker).exists() for marker in _MARKERS):
            return path.relative_to(folder).as_posix()
    return path.relative_to(START).as_posix() if path.is_relative_to(START) else path.name


def is_installed(file: str) -> bool:
    return not _SITES.isdisjoint(file.split(os.sep))


def short_path(path: str | os.PathLike[str]) -> str:
    try:
        return str(Path(path).absolute().relative_to(Path.cwd()))
    except ValueError:
        return os.fspath(path)


@functools.cache
def dotted(file: str) -> str:
    """Returns `test.ops.test_x` for `test/ops/test_x.py`, which begins its tests' ids."""
    path = Path(from_root(file))
    return ".".join(
        path.with_suffix("").parts if path.suffix == ".py" else path.parts
    ).removesuffix(".__init__")


def working_directory() -> str | None:
    """Returns None if a test has left this process in a folder that has since been removed."""
    try:
        return getcwd()
    except FileNotFoundError:
        return None
