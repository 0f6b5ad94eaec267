"""Presents one instance of a `unittest.TestCase` to the engine, as a `Test`."""

from __future__ import annotations

import dataclasses
import inspect
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._base.errors import UsageError
from .._base.module_files import module_file, namespace_of
from .._execution.interfaces import Address, Body, Ranks, Test
from .._execution.judge import EXPECTED_FAILURE
from .._execution.recorder import Recorder
from .._variants.case import Case
from .._variants.rules import Xfail
from . import program
from .capture import Capture
from .class_names import importable_name
from .ids import id_of


class MethodTest(Test):
    """Lets `unittest`'s own `run()` handle fixtures and subtests, while a `Capture` listens."""

    # `unittest` raises this after a failed subtest, under `--failfast`.
    control_flow = (unittest.case._ShouldStop,)  # type: ignore[attr-defined]

    def __init__(
        self,
        instance: Any,
        case: Case,
        unittest_run: Callable[[unittest.TestResult], object],
        result: object = None,
    ) -> None:
        """`result` is the runner's result, which hears nothing until the test has a verdict."""
        super().__init__(id_of(instance), case)
        self.instance, self.failure_type = instance, instance.failureException or AssertionError
        self._unittest_run, self._result = unittest_run, result
        self._attributes = vars(instance).copy()

    def why_skipped(self) -> str | None:
        program.check_adopted()
        return skip_reason(type(self.instance), self.case)

    def expected_failures(self) -> list[Xfail]:
        rules = super().expected_failures()
        for holder in (type(self.instance), self.case.source.function):
            if getattr(holder, "__unittest_expecting_failure__", False):
                return [*rules, EXPECTED_FAILURE]
        return rules

    def device(self) -> str:
        return str(type(self.instance).device)

    def perform(self, body: Body, recorder: Recorder) -> None:
        instance, name = self.instance, self.instance._testMethodName
        shadows, method = vars(instance), getattr(instance, name)
        shadowed = shadows.get(name)
        if body.variant is not self.case.variant:
            instance._ttk_show(body.variant)
        shadows[name] = self._through(body, method)
        shadows["__unittest_expecting_failure__"] = False  # The judge applies this mark instead.
        result, self._result = self._result, None  # The runner must not hear of triage's reruns.
        try:
            self._unittest_run(Capture(instance, recorder, result))
        finally:
            del shadows[name]
            if shadowed is not None:
                shadows[name] = shadowed

    def reset(self) -> None:
        _set_attributes(self.instance, self._attributes)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        kept = vars(self.instance).copy()
        try:
            yield
        finally:
            _set_attributes(self.instance, kept)

    def ranks(self) -> Ranks | None:
        if (ranks := super().ranks()) is None:
            return None
        own = self.instance
        return dataclasses.replace(ranks, backend=own.backend, auto_init=bool(own.auto_init))

    def address(self) -> Address:
        name = importable_name(type(self.instance))
        if name is None or (module := module_file(namespace_of(name.module))) is None:
            raise UsageError(
                f"{self.case.source}: ranks cannot import this class. Define it at the top level "
                "of a file, not inside a function or an interactive session."
            )
        return Address(module, name.qualname, front_end=f"{__package__}.front_end")

    def _through(self, body: Body, method: Callable[..., Any]) -> Callable[[], Any]:
        """Returns what `unittest` calls in place of `method`."""

        def test() -> Any:
            return body.call(method)

        async def async_test() -> Any:
            return await body.call_async(method)

        can_await = hasattr(self.instance, "asyncSetUp")
        is_async = can_await and inspect.iscoroutinefunction(self.case.source.function)
        return async_test if is_async else test


def skip_reason(cls: type, case: Case) -> str | None:
    """Returns the reason that `unittest.skip` or a similar decorator has given, or `None`."""
    for holder in (cls, case.source.function):
        if getattr(holder, "__unittest_skip__", False):
            return str(getattr(holder, "__unittest_skip_why__", ""))
    return None


def _set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    vars(instance).clear()
    vars(instance).update(attributes)
