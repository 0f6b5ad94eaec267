"""Gives a test its id in journals, shards and known failures, the same under every runner.

A module's name depends on how the runner was called, so the id spells the file's path instead.
"""

from __future__ import annotations

import sys
import unittest
from pathlib import Path

from .._base.module_files import namespace_of
from .._base.paths import dotted
from .class_names import name_in_ids


def id_of(test: unittest.TestCase) -> str:
    given, cls = test.id(), type(test)
    rest = given.removeprefix(f"{cls.__module__}.")
    if rest == given:
        return given
    module, qualname = name_in_ids(cls)
    return f"{id_prefix(module)}.{rest.replace(cls.__qualname__, qualname, 1)}"


def id_prefix(module: str) -> str:
    """Returns what stands for an imported module in the ids of its tests."""
    file = namespace_of(module).get("__file__")
    return module if file is None else dotted(file)


def id_of_module(name: str) -> str:
    """Returns the id of a module that could not be imported, and so is known only by name."""
    for folder in sys.path:
        stem = Path(folder or ".", *name.split("."))
        for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            if file.is_file():
                return dotted(str(file.absolute()))
    return name
