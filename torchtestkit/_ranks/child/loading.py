"""Imports a test module in a child process, as the runner did in the parent."""

from __future__ import annotations

import ast
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import CodeType, ModuleType

from ..._base import pytest_asserts

SCRIPT = "__mp_main__"
"""The name of a test file that was run as a script. `multiprocessing` knows it too."""


def name_for_children(module: ModuleType) -> str:
    if module.__name__ != "__main__":
        return module.__name__
    return module.__spec__.name if module.__spec__ else SCRIPT


def load(name: str, file: str, *, pytest_asserts: bool) -> ModuleType:
    """Straight from the file, which its name may not lead to, as in pytest's importlib mode."""
    on_the_path = _leads_to(name, file)  # Imports its packages, which may import it.
    if on_the_path and name in sys.modules:
        return sys.modules[name]
    loader = _AssertRewriter(name, file) if pytest_asserts else None
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if name == SCRIPT:
        module.__spec__ = None
        sys.modules["__main__"] = module
    spec.loader.exec_module(module)
    package, _, attribute = name.rpartition(".")
    if on_the_path and package:
        setattr(sys.modules[package], attribute, module)
    return module


def _leads_to(name: str, file: str) -> bool:
    try:
        if name in sys.modules:
            found = getattr(sys.modules[name], "__file__", None)
        else:
            found = getattr(importlib.util.find_spec(name), "origin", None)
    except (ImportError, ValueError):
        return False
    return found is not None and os.path.realpath(found) == os.path.realpath(file)


class _AssertRewriter(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        return pytest_asserts.compile_module(tree, source, self.path, rewritten=True)
