"""Describes a module well enough for another process to import the same file in the same way."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import pytest_asserts

SCRIPT = "__mp_main__"
"""A child imports a file that ran as a script under this name, as `multiprocessing` does."""


class ModuleFile(NamedTuple):
    name: str
    file: str
    has_pytest_asserts: bool


def namespace_of(name: str) -> Mapping[str, Any]:
    """Returns the globals of an imported module, without making a lazy module load itself."""
    try:
        return object.__getattribute__(sys.modules.get(name), "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def module_file(namespace: Mapping[str, Any]) -> ModuleFile | None:
    """Describes the module whose globals these are. Returns `None` if it came from no file."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if not (name and file and os.path.isfile(file)):
        return None
    if name == "__main__":
        name = getattr(namespace.get("__spec__"), "name", SCRIPT)
    return ModuleFile(name, os.path.abspath(file), pytest_asserts.are_rewritten(namespace))


def being_imported() -> ModuleFile | None:
    """Returns the module whose top-level code has led to this call, unless that is the script.

    A function cannot be sent to a child process. A child repeats a call such as `register_device`
    by importing this module.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_import = frame is not None and frame.f_globals.get("__name__") != "__main__"
    return module_file(frame.f_globals) if frame is not None and is_import else None
