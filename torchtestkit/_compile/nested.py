"""Compiled functions that are called from a compiled test."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from . import dynamo


class _Depth:
    """How many of these calls are running."""

    value = 0


class _OutsideThem:
    def __bool__(self) -> bool:
        return not _Depth.value


@contextmanager
def own_compiles_kept() -> Iterator[None]:
    """Honours the `backend` and `fullgraph` of a test's own calls to `torch.compile`."""
    original: Any = torch.compile

    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(torch.compile, **options)
        return not_inlined(original(model, **options), lambda: None)

    with mock.patch.object(torch, "compile", _apart(original, compile)):
        yield


def not_inlined(compiled: Any, instead: Callable[[], Callable[..., Any] | None]) -> Any:
    """Dynamo would inline a compiled function into the test, and so drop its options.

    `instead` is asked at each call, and may give something else to call.
    """
    is_module = isinstance(compiled, torch.nn.Module)
    target = compiled.forward if is_module else compiled

    def call(*args: Any, **kwargs: Any) -> Any:
        _Depth.value += 1
        try:
            with dynamo.asserts_in_graphs(True):
                return (instead() or target)(*args, **kwargs)
        finally:
            _Depth.value -= 1

    if not is_module:
        return _apart(target, call)
    vars(compiled)["forward"] = forward = _apart(target, call)
    dynamo.break_at(forward, when=_OutsideThem())  # Or it goes straight to the module inside.
    return compiled


def _apart(inlined: Callable[..., Any], called: Callable[..., Any]) -> Callable[..., Any]:
    """Inside another such function there is no break, just as there is none outside a test."""
    untraced = torch.compiler.disable(called, reason=dynamo.OURS)

    def either(*args: Any, **kwargs: Any) -> Any:
        if _Depth.value and torch.compiler.is_compiling():
            return inlined(*args, **kwargs)
        return untraced(*args, **kwargs)

    dynamo.only_inlined(either)
    return either
