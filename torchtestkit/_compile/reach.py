"""Steers dynamo to the code under test, and away from the code that checks it."""

from __future__ import annotations

import functools
import inspect
import sys
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from .._variants.attach import require_seen
from . import dynamo

_FRAMEWORKS = ("unittest", "expecttest", "torchtestkit")
_HELPERS = ("assert", "fail", "make_tensor", "skipTest", "subTest", "addCleanup")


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
def own_compiles_kept(count: Callable[[int], None]) -> Iterator[None]:
    """Honours a test's own calls to `torch.compile`, and passes their graphs to `count`.

    Dynamo would inline what they return, and so drop their `backend` and `fullgraph`.
    """
    original: Any = torch.compile

    def not_inlined(compiled: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            before = dynamo.graphs_so_far()
            try:
                return compiled(*args, **kwargs)
            finally:
                count(dynamo.graphs_so_far() - before)

        return torch.compiler.disable(call)

    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(torch.compile, **options)
        compiled = original(model, **options)
        if not isinstance(compiled, torch.nn.Module):
            return not_inlined(compiled)
        vars(compiled)["forward"] = not_inlined(compiled.forward)
        return compiled

    with mock.patch.object(torch, "compile", torch.compiler.disable(compile)):
        yield


@contextmanager
def kit_not_traced(test: unittest.TestCase) -> Iterator[None]:
    """An assertion's own tensor operations must not count as the test's, or be miscompiled."""
    dynamo.never_trace(require_seen)
    helpers = {
        name: torch.compiler.disable(method)
        for name in dir(type(test))
        if name.startswith(_HELPERS)
        and inspect.ismethod(method := getattr(test, name))
        and method.__module__.partition(".")[0] in _FRAMEWORKS
    }
    vars(test).update(helpers)
    try:
        yield
    finally:
        for name in helpers:
            vars(test).pop(name, None)


@contextmanager
def expectations_eager() -> Iterator[None]:
    """Runs `assertRaises` blocks and their kin eagerly: a traced error has other words."""
    probe = unittest.TestCase()
    blocks: list[type] = [type(probe.assertRaises(Exception)), type(probe.assertWarns(Warning))]
    if (pytest := sys.modules.get("pytest")) is not None:
        blocks += [type(pytest.raises(Exception)), type(pytest.warns(Warning))]
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(mock.patch.multiple(block, **_eager_protocol(block)))
        yield


def _eager_protocol(block: Any) -> dict[str, Any]:
    enter, leave, set_hook = block.__enter__, block.__exit__, dynamo.frame_hook_setter()

    def __enter__(self: Any) -> Any:
        self._ttk_hook = set_hook(None)
        return enter(self)

    def __exit__(self: Any, *info: object) -> Any:
        try:
            return leave(self, *info)
        finally:
            set_hook(self._ttk_hook)

    dynamo.never_trace(__enter__)
    dynamo.never_trace(__exit__)
    return {"__enter__": __enter__, "__exit__": __exit__}
