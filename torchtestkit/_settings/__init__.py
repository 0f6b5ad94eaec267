"""Holds the settings of this process, which are read on first use and then fixed for the run."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .sources import as_text, load
from .table import SWITCHES, Settings

__all__ = [
    "SHARED",
    "SWITCHES",
    "Settings",
    "adopt",
    "as_text",
    "changed",
    "configure",
    "current",
    "own",
    "previewed",
]

SHARED = ("RUN_SLOW", "PYTORCH_TEST_")
"""The variables that begin so belong to other test tools too."""

_current: Settings | None = None
_flags: Mapping[str, str] = {}
_folders: tuple[Path, ...] = ()


def current() -> Settings:
    global _current
    if _current is None:
        _current = load(_flags, os.environ, _folders or (Path.cwd(),))
    return _current


def own() -> Settings:
    """Reads the settings anew, without the variables that other test tools read too."""
    environ = {name: text for name, text in os.environ.items() if not name.startswith(SHARED)}
    found = load(_flags, environ, _folders or (Path.cwd(),))
    return found if _current is None else dataclasses.replace(found, seed=_current.seed)


def configure(flags: Mapping[str, str], folders: tuple[Path, ...]) -> None:
    """Takes a runner's flags, and the folders from which to look for `pyproject.toml`."""
    global _current, _flags, _folders
    _current, _flags, _folders = None, flags, folders


@contextmanager
def previewed() -> Iterator[None]:
    """Lets the block read the settings without fixing them: a test module may yet set a switch."""
    global _current
    before = _current
    try:
        yield
    finally:
        _current = before


@contextmanager
def changed(**values: Any) -> Iterator[None]:
    before = current()
    adopt(dataclasses.replace(before, **values))
    try:
        yield
    finally:
        adopt(before)


def adopt(settings: Settings) -> None:
    """Makes a child process use its parent's settings, wherever they came from."""
    global _current
    _current = settings
