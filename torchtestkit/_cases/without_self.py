"""Turns the methods of the kit's classes into functions that act for the running test."""

from __future__ import annotations

import functools
import inspect
import unittest
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._base.kit_class import KitClass
from .._execution import running
from .._execution.running import Execution
from .multiprocess import MultiProcessTestCase

P = ParamSpec("P")
T = TypeVar("T")


def as_function(method: Callable[Concatenate[Any, P], T]) -> Callable[P, T]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def function(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if "skip" in signature.parameters:  # expecttest counts the frames up to the expectation.
            kwargs["skip"] = kwargs.get("skip", 0) + 1
        return getattr(_self_for(method.__name__), method.__name__)(*args, **kwargs)

    parameters = list(signature.parameters.values())[1:]
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function


def _self_for(name: str) -> object:
    if (execution := running.current_or_none()) is None:
        return _StandIn()
    instance = execution.test.instance
    if isinstance(instance, KitClass) and hasattr(instance, name):
        return instance
    if execution.stand_in is None:
        execution.stand_in = _StandIn().acting_for(execution)
    return execution.stand_in


class _StandIn(MultiProcessTestCase):
    """Has the methods of a kit class, for a test that is not of one."""

    __test__ = False

    _execution: Execution | None = None

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(device="cpu", rank=0)

    def acting_for(self, execution: Execution) -> _StandIn:
        self._execution, test = execution, execution.test
        self._ttk_case = test.case
        self._ttk_take(test.case.variant)
        vars(self).update(device=test.device(), rank=test.rank or 0, id=lambda: test.id)
        return self

    def addCleanup(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        """Takes the skip that an assertion leaves for the test's end, when it could not check."""
        try:
            function(*args, **kwargs)
        except unittest.SkipTest as skip:
            if self._execution is None:
                raise
            self._execution.recorder.raised(skip)
