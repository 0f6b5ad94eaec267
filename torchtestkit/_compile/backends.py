"""Which tests are compiled, by which backend, and whether it can."""

from __future__ import annotations

import functools
import inspect
import sys
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import _devices, _settings
from .._base.errors import UsageError, suggest
from . import dynamo

NOT_COMPILED = ""
"""In place of a backend, for the first stage of triage. No switch can give this value."""

_ALWAYS_THERE = (NOT_COMPILED, "eager", "aot_eager", "inductor")
_DYNAMIC = {"auto": None, "on": True, "off": False}

torch_compile: Any = torch.compile
"""`reach` replaces torch's attribute while a variant runs."""

_told: dict[str, str] = {}
"""For each problem, the test whose error it is."""


def mode_for(cls: type) -> str:
    """`TORCHTESTKIT_COMPILE`, or `off` for a class whose file the switch does not apply to."""
    settings = _settings.current()
    if settings.compile_paths:
        file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "/").resolve()
        if not any(map(file.is_relative_to, settings.compile_paths)):
            return "off"
    return settings.compile


def backend_for(device: str | None) -> str:
    backend = _settings.current().compile_backend
    instead = _devices.KNOWN[device or "cpu"].compile_backend
    return instead if instead and backend == "inductor" else backend


def compiler(backend: str, *, fullgraph: bool = False) -> Callable[[Any], Any]:
    dynamo.load(backend)
    dynamic = _DYNAMIC[_settings.current().compile_dynamic]

    def compile(function: Any) -> Any:
        # Up to torch 2.8, tracing never starts in one of torch's own functions.
        if inspect.isfunction(function) and function.__module__.startswith("torch."):
            return compile(lambda *args, **kwargs: function(*args, **kwargs))
        return torch_compile(function, backend=backend, dynamic=dynamic, fullgraph=fullgraph)

    return compile


def require(device: str | None, test: str) -> None:
    """A backend that cannot work is an error of the first test to need it. The rest skip."""
    problem = _problem(backend_for(device), on_cpu=device in (None, "cpu"))
    if problem is not None:
        first = _told.setdefault(problem, test)
        if first == test:
            raise UsageError(f"{problem} Other tests that need it are skipped.")
        raise unittest.SkipTest(f"cannot be compiled: see the error of {first}")


def _problem(backend: str, *, on_cpu: bool) -> str | None:
    if backend not in _ALWAYS_THERE:  # Not cached: any test module may register one.
        known = torch.compiler.list_backends(exclude_tags=())
        if backend not in known:
            return f"TORCHTESTKIT_COMPILE_BACKEND={backend} names no backend. " + suggest(
                backend, known
            )
    return _no_cpp_compiler() if backend == "inductor" and on_cpu else None


@functools.cache
def _no_cpp_compiler() -> str | None:
    detail = dynamo.missing_cpp_compiler()
    return detail and (
        f"inductor needs a C++ compiler ({detail}). Install one, set CXX, or write "
        "TORCHTESTKIT_COMPILE_BACKEND=aot_eager."
    )
