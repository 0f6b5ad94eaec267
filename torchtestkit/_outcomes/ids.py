"""A test's id in journals, shards and known failures: the same under every runner.

A module's name depends on how the runner was called, so the id spells the file's path instead.
"""

from __future__ import annotations

import functools
import sys
import unittest
from pathlib import Path

from .._base.paths import from_root


def id_of(test: unittest.TestCase) -> str:
    given, module = test.id(), type(test).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or not given.startswith(f"{module}."):
        return given
    return dotted(file) + given[len(module) :]


def id_of_module(name: str) -> str:
    """Of one that could not be imported, and so is known only by its name."""
    for folder in sys.path:
        stem = Path(folder or ".", *name.split("."))
        for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            if file.is_file():
                return dotted(str(file.absolute()))
    return name


@functools.cache
def dotted(file: str) -> str:
    path = Path(from_root(file))
    return ".".join(
        path.with_suffix("").parts if path.suffix == ".py" else path.parts
    ).removesuffix(".__init__")
