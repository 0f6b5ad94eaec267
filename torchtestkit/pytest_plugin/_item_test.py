"""Presents a pytest item to the engine: as a `Test`, or as the host of a kit class's test."""

from __future__ import annotations

import functools
import inspect
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from .._execution.body import RecordedBody
from .._execution.interfaces import Address, Body, Test
from .._execution.recorder import Recorder
from .._unittest.method_test import HOST_ATTRIBUTE, MethodTest
from .._variants.case import Case
from . import _children, _internals
from ._methods import MISSING, MethodWithFixtures
from ._shards import id_of_node


class ItemHost:
    """Implements `Host` for the item of a kit class's test."""

    def __init__(self, item: pytest.Function) -> None:
        self._item = item

    def missing(self) -> Sequence[str]:
        return self._item.stash.get(MISSING, ())

    def fixtures(self) -> Mapping[str, Any]:
        if not (names := _internals.argument_names(self._item)):
            return {}
        taken = inspect.signature(self._item.obj).parameters
        return {name: self._item.funcargs[name] for name in names if name in taken}

    def address(self) -> Address:
        return _children.address_of(self._item)


class ItemTest(Test):
    """Is a function, a method of a plain class, or an adopted `unittest` test."""

    control_flow = MethodTest.control_flow

    def __init__(self, item: pytest.Function, case: Case) -> None:
        super().__init__(id_of_node(item.config, item.nodeid), case)
        self._item, self.instance = item, item.instance
        self._attributes = dict(getattr(self.instance, "__dict__", {}))

    def reset(self) -> None:
        if self._item.funcargs:
            self._item.funcargs.clear()
        if hasattr(self.instance, "__dict__"):
            vars(self.instance).clear()
            vars(self.instance).update(self._attributes)

    def address(self) -> Address:
        return _children.address_of(self._item)


def engine_test(item: pytest.Function, case: Case) -> Test:
    if not isinstance(item, MethodWithFixtures):
        return ItemTest(item, case)
    give_host(item)
    test: Test = item.instance._ttk_test()
    return test


def give_host(item: pytest.Function) -> None:
    setattr(item.instance, HOST_ATTRIBUTE, ItemHost(item))


@contextmanager
def calling_through(test: Test, item: pytest.Function, recorder: Recorder) -> Iterator[None]:
    """Makes pytest's call of `item` go through the engine's `Body`."""
    body = RecordedBody(test, recorder)
    if isinstance(item, MethodWithFixtures):
        # The class may have a `run` of its own, which comes before `setUp` and `tearDown`.
        item.instance._ttk_run = lambda own, result: own.perform(body, recorder)
        with replaced(item, "runtest", lambda: item.instance(unittest.TestResult())):
            yield
    elif test.case.source.is_adopted and not (test.case.variant.compiled or test.case.source.rules):
        yield  # The engine has nothing to add to this call.
    else:
        written = item.obj
        item.obj = _through(body, written)
        try:
            yield
        finally:
            item.obj = written


@contextmanager
def replaced(item: object, method: str, function: Callable[..., object]) -> Iterator[None]:
    """Has pytest call `function` in place of a method of this one item."""
    vars(item)[method] = function
    try:
        yield
    finally:
        del vars(item)[method]


def _through(body: Body, function: Callable[..., Any]) -> Callable[..., Any]:
    def test(**fixtures: Any) -> Any:
        return body.call(function, **fixtures)

    async def async_test(**fixtures: Any) -> Any:
        return await body.call_async(function, **fixtures)

    return functools.wraps(function)(async_test if inspect.iscoroutinefunction(function) else test)
