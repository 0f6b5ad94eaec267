"""Tells from the name of a file whose code it holds: torch's, a test tool's, or the user's."""

from __future__ import annotations

import enum
import functools
import itertools
import os
from pathlib import PurePath

from .._devices.folders import PYTHON, TORCH

_KIT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SIMULATOR = os.path.join(_KIT, "_sim") + os.sep
_INSTALLED = ("site-packages", "dist-packages")
_SCAFFOLDING = {
    *("_pytest", "absl", "expecttest", "hypothesis", "mock", "parameterized", "pytest_mock"),
    *("PIL", "matplotlib", "numpy", "pandas", "scipy", "sklearn"),
}


class Origin(enum.Enum):
    TORCH = enum.auto()
    """torch itself, and the simulated accelerator, which stands in for parts of torch."""
    PYTHON = enum.auto()
    """The standard library. Dynamo may trace it where the code under test uses it."""
    SCAFFOLDING = enum.auto()
    """Test frameworks, and the libraries that references are written in. Never traced."""
    USER = enum.auto()
    """Tests, the code under test, and every other library."""


@functools.cache
def of_file(file: str) -> Origin:
    """Returns the origin of the code in `file`, as in `of_file(function.__code__.co_filename)`."""
    if file.startswith((TORCH, _SIMULATOR)):
        is_a_test_tool = file.startswith(os.path.join(TORCH, "testing"))
        return Origin.SCAFFOLDING if is_a_test_tool else Origin.TORCH
    if file.startswith((_KIT, os.path.join(PYTHON, "unittest"), os.path.join(PYTHON, "copy.py"))):
        return Origin.SCAFFOLDING
    if (package := _installed_package(file)) is not None:
        return Origin.SCAFFOLDING if package in _SCAFFOLDING else Origin.USER
    return Origin.PYTHON if file.startswith((PYTHON, "<frozen ")) else Origin.USER


def _installed_package(file: str) -> str | None:
    parts = PurePath(file).parts
    packages = [name for folder, name in itertools.pairwise(parts) if folder in _INSTALLED]
    return packages[-1] if packages else None
