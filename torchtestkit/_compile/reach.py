"""Steers dynamo to the code under test, and away from the code that checks it."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any
from unittest import mock

import torch

from .._variants.attach import require_seen
from . import backends, dynamo, recode
from .hoist import ASSERTION

_FRAMEWORKS = ("unittest", "expecttest", "torchtestkit")
_HELPERS = (
    *("assert", "fail", "add", "skipTest", "subTest"),
    *("capture_graph", "compile", "eager", "make_tensor"),
)
_ALWAYS_BREAK = ("backward", "eager", "raises", "subTest")
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+)_at_\d+")
_CHECKERS = {
    "torch.testing": ("assert_close", "assert_allclose", "make_tensor"),
    "numpy.testing": ("assert_allclose", "assert_equal", "assert_array_equal"),
    "expecttest": ("assert_expected_inline", "Expect.assert_expected"),
    "hypothesis": ("assume", "event", "note", "target"),
    "hypothesis.strategies": ("DataObject.draw",),
    # What a rewritten `assert` calls to explain its failure.
    "_pytest.assertion.rewrite": (
        *("_call_reprcompare", "_saferepr", "_should_repr_global_name"),
        *("_format_assertmsg", "_format_boolop", "_format_explanation"),
    ),
    "torchtestkit._values.snapshot": ("snapshot",),
}


@contextmanager
def modules_compiled() -> Iterator[None]:
    """Compiles `torch.nn` modules that are called from a frame that dynamo gave up on.

    Dynamo never starts tracing inside torch's own files. This puts a frame that it does start in
    above every module call: one for each class, because what dynamo gives up on once, such as an
    LSTM, it gives up on for every call through that frame's code.
    """
    original = torch.nn.Module.__call__

    def traced(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    @functools.cache
    def traced_for(cls: type) -> FunctionType:
        code = traced.__code__.replace(co_name=f"call_{cls.__name__}")
        return FunctionType(code, traced.__globals__, closure=traced.__closure__)

    def call_module(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(self, *args, **kwargs)
        return traced_for(self.__class__)(self, *args, **kwargs)

    dynamo.only_inlined(call_module)
    dynamo.only_inlined(traced_for.__wrapped__)
    with (
        mock.patch.object(torch.nn.Module, "__call__", call_module),
        dynamo.as_torchs_own(call_module),
    ):
        yield


@contextmanager
def blocks_compiled(test: object, method: Callable[..., Any]) -> Iterator[None]:
    """Compiles what is inside the loops and `with` blocks of a test and of its helpers."""
    layers = list(_layers(method))
    helpers = _helpers_that_break(type(test), layers[-1:])
    with recode.in_parts([*layers[-1:], *helpers]):
        # Tracing these would find nothing but their graph breaks, or unroll a training loop.
        drivers = [
            f
            for f in (*layers, *helpers)
            if recode.is_split(f) or _is_frameworks(f.__globals__["__name__"])
        ]
        with (
            dynamo.never_traced(drivers, nor_callees=False),
            dynamo.also_tracing(_is_a_frame_of([*layers[-1:], *helpers])),
        ):
            yield


def _is_a_frame_of(functions: list[FunctionType]) -> Callable[[Any], bool]:
    """Their tensors may all come from attributes, globals or calls, where dynamo does not look."""
    names = {(f.__code__.co_filename, f.__code__.co_name) for f in functions}

    def is_one(frame: Any) -> bool:
        resumed = _RESUMED.fullmatch(frame.f_code.co_name)
        return (frame.f_code.co_filename, resumed[1] if resumed else frame.f_code.co_name) in names

    return is_one


@contextmanager
def checks_not_traced(test: Any) -> Iterator[None]:
    """An assertion's own tensor operations must not count as the test's, or be miscompiled."""
    owners = (
        type(test),
        type(getattr(getattr(test, "_outcome", None), "result", None)),
    )  # The result hears of each subtest.
    hidden = [f for cls in owners for name, f in _methods(cls, True) if name.startswith(_HELPERS)]
    for home, paths in _CHECKERS.items():
        for path in paths:
            found: Any = sys.modules.get(home)
            for name in path.split("."):
                found = getattr(found, "__dict__", {}).get(name)
            hidden += [found] if inspect.isfunction(found) else []
    with dynamo.never_traced([*hidden, require_seen, backends.require], nor_callees=True):
        yield


def _helpers_that_break(cls: type, bodies: list[FunctionType]) -> list[FunctionType]:
    """The rest stay whole: they may be the code under test, and be wanted as one graph."""
    helpers = [(name, f) for name, f in _methods(cls, False) if not name.startswith("test")]
    for body in bodies:
        helpers += [
            (name, value)
            for name, value in body.__globals__.items()
            if type(value) is FunctionType and value.__globals__ is body.__globals__
        ]
    breaking: dict[FunctionType, str] = {}
    while found := {
        function: name
        for name, function in helpers
        if function not in breaking
        and any(
            used in _ALWAYS_BREAK or ASSERTION.fullmatch(used) or used in breaking.values()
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
