"""Steers dynamo to the code under test, and away from the code that checks it."""

from __future__ import annotations

import functools
import inspect
import sys
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any
from unittest import mock

import torch

from .._variants.attach import require_seen
from . import dynamo, recode

_FRAMEWORKS = ("unittest", "expecttest", "torchtestkit")
_HELPERS = (
    *("assert", "fail", "add", "skipTest", "subTest"),
    *("capture_graph", "compile", "eager", "make_tensor"),
)
_ALWAYS_BREAK = ("assert", "Assert", "backward", "eager", "raises", "subTest")
_CHECKERS = {
    "torch.testing": ("assert_close", "assert_allclose", "make_tensor"),
    "numpy.testing": ("assert_allclose", "assert_equal", "assert_array_equal"),
    "expecttest": ("assert_expected_inline", "Expect.assert_expected"),
    "hypothesis": ("assume", "event", "note", "target"),
    "hypothesis.strategies": ("DataObject.draw",),
    "torchtestkit": ("snapshot",),
}


@contextmanager
def modules_compiled() -> Iterator[None]:
    """Compiles `torch.nn` modules that are called from a frame that dynamo gave up on.

    Dynamo never starts tracing inside torch's own files. This puts a frame that it does start in
    above every module call.
    """
    original = torch.nn.Module.__call__

    def call_module(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    with mock.patch.object(torch.nn.Module, "__call__", call_module):
        yield


@contextmanager
def blocks_compiled(test: unittest.TestCase, method: Callable[..., Any]) -> Iterator[None]:
    """Compiles what is inside the loops and `with` blocks of a test and of its class's helpers."""
    layers = list(_layers(method))
    helpers = _helpers_that_break(type(test))
    with recode.in_parts([*layers[-1:], *helpers]):
        # Tracing these would find nothing but their graph breaks, or unroll a training loop.
        drivers = [
            f
            for f in (*layers, *helpers)
            if recode.is_split(f) or _is_frameworks(f.__globals__["__name__"])
        ]
        with dynamo.never_traced(drivers, nor_callees=False):
            yield


@contextmanager
def attributes_seen() -> Iterator[None]:
    """Compiles a frame whose only tensors are attributes, such as those that `setUp` made."""

    def has_them(frame: Any) -> bool:
        owners = [v for v in frame.f_locals.values() if not isinstance(v, type | ModuleType)]
        return any(_holds_tensors(getattr(owner, "__dict__", None)) for owner in owners) or any(
            _holds_tensors(vars(base))
            for owner in owners
            if isinstance(owner, unittest.TestCase)
            for base in type(owner).__mro__
        )

    with dynamo.also_tracing(has_them):
        yield


def _holds_tensors(value: object, depth: int = 2) -> bool:
    if isinstance(value, dict | MappingProxyType):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return depth > 0 and any(_holds_tensors(member, depth - 1) for member in value)
    return issubclass(type(value), torch.Tensor | torch.nn.Module)


@contextmanager
def checks_not_traced(test: Any) -> Iterator[None]:
    """An assertion's own tensor operations must not count as the test's, or be miscompiled."""
    owners = type(test), type(test._outcome.result)  # The result hears of each subtest.
    hidden = [f for cls in owners for name, f in _methods(cls, True) if name.startswith(_HELPERS)]
    for home, paths in _CHECKERS.items():
        for path in paths:
            found: Any = sys.modules.get(home)
            for name in path.split("."):
                found = getattr(found, "__dict__", {}).get(name)
            hidden += [found] if inspect.isfunction(found) else []
    with dynamo.never_traced([*hidden, require_seen], nor_callees=True):
        yield


@contextmanager
def own_compiles_kept() -> Iterator[None]:
    """Honours the `backend` and `fullgraph` of a test's own calls to `torch.compile`."""
    original: Any = torch.compile

    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(torch.compile, **options)
        return not_inlined(original(model, **options), lambda: None)

    with mock.patch.object(torch, "compile", torch.compiler.disable(compile, reason=dynamo.OURS)):
        yield


def not_inlined(compiled: Any, instead: Callable[[], Callable[..., Any] | None]) -> Any:
    """Dynamo would inline a compiled function into its caller, and so drop its options.

    `instead` is asked at each call, and may give something else to call.
    """
    is_module = isinstance(compiled, torch.nn.Module)
    target = compiled.forward if is_module else compiled

    def call(*args: Any, **kwargs: Any) -> Any:
        return (instead() or target)(*args, **kwargs)

    wrapped = torch.compiler.disable(call, reason=dynamo.OURS)
    if is_module:
        vars(compiled)["forward"] = wrapped
    return compiled if is_module else wrapped


def _helpers_that_break(cls: type) -> list[FunctionType]:
    """The rest stay whole: they may be the code under test, and be wanted as one graph."""
    helpers = [(name, f) for name, f in _methods(cls, False) if not name.startswith("test")]
    breaking: dict[FunctionType, str] = {}
    while found := {
        function: name
        for name, function in helpers
        if function not in breaking
        and any(
            used.startswith(_ALWAYS_BREAK) or used in breaking.values()
            for used in function.__code__.co_names
        )
    }:
        breaking |= found
    return list(breaking)


def _layers(method: Any) -> Iterator[FunctionType]:
    """A test's decorators from the outside in, and then the function as it was written."""
    while method is not None:
        method = getattr(method, "__func__", method)
        if inspect.isfunction(method):
            yield method
        inner = getattr(getattr(method, "hypothesis", None), "inner_test", None)
        method = getattr(method, "__wrapped__", inner)


def _methods(cls: type, of_frameworks: bool) -> Iterator[tuple[str, FunctionType]]:
    for base in cls.__mro__:
        if _is_frameworks(base.__module__) == of_frameworks:
            for name, value in vars(base).items():
                if isinstance(function := getattr(value, "__func__", value), FunctionType):
                    yield name, function


def _is_frameworks(module: str) -> bool:
    return module.partition(".")[0] in _FRAMEWORKS
