"""Keeps the compiler from calling what a test has put in place of Python's or torch's functions.

The compiler reads the clock, opens files and asks whether CUDA is there. A mock of `time.time` with
two values in store would be used up by it, and one of `torch.cuda.is_available` would crash it.
"""

from __future__ import annotations

import inspect
import logging
import operator
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any
from unittest import mock

import torch

from . import dynamo, origins

_OF_TORCH = ("accelerator", "cuda", "distributed", "nn.functional", "random", "xpu")
_CALLED = (BuiltinFunctionType, FunctionType, MethodType, type)
_STANDS_IN = "_ttk_stands_in"


def _functions_that_the_compiler_may_call() -> dict[Any, dict[str, Any]]:
    owners: list[Any] = [os.path, pathlib.Path, logging.Logger, torch]
    owners += [sys.modules.get(f"torch.{name}") for name in _OF_TORCH]
    owners += [sys.modules.get(name) for name in sys.stdlib_module_names if name[0] != "_"]
    return {
        owner: {
            name: value
            for name, value in list(vars(owner).items())
            if not name.startswith("_") and issubclass(type(value), _CALLED)
        }
        for owner in filter(None, owners)
    }


# Taken when the kit's classes are imported, and so before any test or fixture has run.
_GENUINE = _functions_that_the_compiler_may_call()


def is_mock(value: object) -> bool:
    """Whether `value` comes from `unittest.mock`, or stands in for what a test has patched."""
    if type(value) is FunctionType:  # `autospec` gives a function that holds its mock.
        return _STANDS_IN in vars(value) or is_mock(vars(value).get("mock"))
    return issubclass(type(value), mock.NonCallableMock)


@contextmanager
def lifted(*, traced: bool = False) -> Iterator[None]:
    """Puts the genuine functions back in the place of a test's, for as long as the block lasts.

    With `traced`, each is behind a stand-in that `is_mock` knows. Dynamo then breaks the graph
    where the code under test uses it, and that code gets the test's mock when it runs.
    """
    patched = [
        (owner, name, genuine, current)
        for owner, functions in _GENUINE.items()
        if any(map(operator.is_not, map(vars(owner).get, functions), functions.values()))
        for name, genuine in functions.items()
        if (current := vars(owner).get(name, genuine)) is not genuine and _is_a_tests(current)
    ]
    try:
        for owner, name, genuine, _ in patched:
            needs_one = traced and not inspect.isclass(genuine)
            setattr(owner, name, _stand_in(genuine) if needs_one else genuine)
        yield
    finally:
        for owner, name, _, replacement in patched:
            setattr(owner, name, replacement)


def _is_a_tests(replacement: object) -> bool:
    """torch and the test runners replace some functions too, and theirs stay."""
    if type(replacement) is not FunctionType:
        return is_mock(replacement) or not inspect.isroutine(replacement)
    return origins.of_file(replacement.__code__.co_filename) is origins.Origin.USER


def _stand_in(genuine: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return genuine(*args, **kwargs)

    dynamo.break_at(stand_in)
    vars(stand_in)[_STANDS_IN] = True
    return stand_in
