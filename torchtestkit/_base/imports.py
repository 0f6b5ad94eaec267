"""Runs a function just after a module is imported, without importing that module."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], object]) -> None:
    """Calls `action` once the module `name` has been executed, or now if it has been already."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action = name, action
        self._is_searching = False
        self._error: Exception | None = None

    def find_spec(self, name: str, *ignored: object) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        if self._error is not None:  # Python would execute the module again, which torch forbids.
            raise self._error.with_traceback(None)
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, self._act)  # type: ignore[assignment]
        return spec

    def _act(self) -> None:
        try:
            self._action()
        except Exception as error:
            self._error = error
            raise
        if self in sys.meta_path:
            sys.meta_path.remove(self)


class _Loader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, spec: ModuleSpec, then: Callable[[], None]) -> None:
        self._spec, self._then = spec, then
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._then()
