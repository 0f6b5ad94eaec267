"""Gives a test its id in journals, shards and known failures, the same under every runner.

A module's name depends on how the runner was called, so the id spells the file's path instead.
"""

from __future__ import annotations

import sys
import unittest
from pathlib import Path

from .._base.paths import dotted


def id_of(test: unittest.TestCase) -> str:
    given, module = test.id(), type(test).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or not given.startswith(f"{module}."):
        return given
    return dotted(file) + given[len(module) :]


def id_of_module(name: str) -> str:
    """Returns the id of a module that could not be imported, and so is known only by name."""
    for folder in sys.path:
        stem = Path(folder or ".", *name.split("."))
        for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            if file.is_file():
                return dotted(str(file.absolute()))
    return name


def name_in_module(cls: type) -> str | None:
    """Returns the dotted name under which the module of `cls` holds that class, or `None`."""
    module = sys.modules.get(cls.__module__)
    found: object = module
    for part in cls.__qualname__.split("."):
        found = getattr(found, part, None)
    if found is cls:
        return cls.__qualname__
    return next((name for name in dir(module) if getattr(module, name, None) is cls), None)
