"""Says which tests are compiled and by which backend, and checks that the backend can work."""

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
"""The backend of the first stage of triage, which compiles nothing. No switch can name it."""

_ALWAYS_THERE = (NOT_COMPILED, "eager", "aot_eager", "inductor")
_DYNAMIC = {"auto": None, "on": True, "off": False}

torch_compile: Any = torch.compile
"""The genuine function, since a test may put a mock in place of torch's attribute."""

_told: dict[str, str] = {}
"""Maps each problem with a backend to the id of the test that reported it."""


def mode_for(module: str) -> str:
    """Returns `TORCHTESTKIT_COMPILE`, or `off` if the switch does not apply to a module's file."""
    settings = _settings.current()
    if settings.compile_paths:
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "/").resolve()
        if not any(map(file.is_relative_to, settings.compile_paths)):
            return "off"
    return settings.compile


def backend_for(device: str | None) -> str:
    """Returns the name of the backend for a type of device, as in `backend_for("cpu")`."""
    backend = _settings.current().compile_backend
    instead = _devices.KNOWN[device or "cpu"].compile_backend
    return instead if instead and backend == "inductor" else backend


def compiler(backend: str, *, fullgraph: bool = False) -> Callable[[Any], Any]:
    """Returns `torch.compile` with the run's options, as in `compiler("eager")(function)`."""
    dynamo.load(backend)
    dynamic = _DYNAMIC[_settings.current().compile_dynamic]

    def compile(function: Any) -> Any:
        # Up to torch 2.8, tracing never starts in one of torch's own functions.
        if inspect.isfunction(function) and function.__module__.startswith("torch."):
            return compile(lambda *args, **kwargs: function(*args, **kwargs))
        return torch_compile(function, backend=backend, dynamic=dynamic, fullgraph=fullgraph)

    return compile


def require(device: str | None, test: str) -> None:
    """Raises if the backend for `device` cannot work. `test` is the id of the test that needs it.

    The first such test gets an error, and the others get a skip that names the first.
    """
    problem = _problem(backend_for(device), device or "cpu")
    if problem is not None:
        first = _told.setdefault(problem, test)
        if first == test:
            raise UsageError(f"{problem} Other tests that need it are skipped.")
        raise unittest.SkipTest(f"cannot be compiled: see the error of {first}")


def _problem(backend: str, device: str) -> str | None:
    if backend not in _ALWAYS_THERE:  # Not cached: any test module may register one.
        known = torch.compiler.list_backends(exclude_tags=())
        if backend not in known:
            return f"TORCHTESTKIT_COMPILE_BACKEND={backend} names no backend. " + suggest(
                backend, known
            )
    if backend != "inductor":
        return None
    if device in ("cuda", "xpu") and not dynamo.has_triton():
        return (
            f"inductor needs triton on {device}, and triton is missing or does not support this "
            "GPU. Install it, or write TORCHTESTKIT_COMPILE_BACKEND=aot_eager."
        )
    return _no_cpp_compiler() if device == "cpu" else None


@functools.cache
def _no_cpp_compiler() -> str | None:
    detail = dynamo.missing_cpp_compiler()
    return detail and (
        f"inductor needs a C++ compiler ({detail}). Install one, set CXX, or write "
        "TORCHTESTKIT_COMPILE_BACKEND=aot_eager."
    )
