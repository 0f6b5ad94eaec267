"""Presents one instance of a `unittest.TestCase` to the engine, as a `Test`."""

from __future__ import annotations

import dataclasses
import inspect
import unittest
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from .._base.errors import UsageError
from .._base.kit_class import KitClass
from .._base.module_files import module_file, namespace_of
from .._execution.interfaces import Address, Body, Ranks, Test
from .._execution.judge import EXPECTED_FAILURE
from .._execution.recorder import Recorder
from .._variants.case import Case
from .._variants.misuse import not_supplied
from .._variants.pytest_style import rules_of
from .._variants.rules import Rule, Skip, Xfail
from . import program
from .capture import Capture
from .class_names import importable_name
from .ids import id_of
from .skips import skip_reason

HOST_ATTRIBUTE = "_ttk_host"
"""pytest's plugin puts a `Host` on a test's instance, in the attribute of this name."""


class Host(Protocol):
    """Gives a test what it gets from pytest, and from no other runner."""

    def missing(self) -> Sequence[str]:
        """Returns the arguments of the test for which pytest has no fixture."""

    def fixtures(self) -> Mapping[str, Any]:
        """Returns the value of each fixture that the test takes as an argument."""

    def address(self) -> Address: ...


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
        self._host: Host | None = self._attributes.get(HOST_ATTRIBUTE)

    def why_skipped(self) -> str | None:
        program.check_adopted()
        if (reason := skip_reason(type(self.instance), self.case.source.function)) is not None:
            return reason
        for name in self.case.fixtures if self._host is None else self._host.missing():
            raise not_supplied(self.case.source, name)
        return next((r.reason for r in self._rules_of_params() if isinstance(r, Skip)), None)

    def expected_failures(self) -> list[Xfail]:
        rules = super().expected_failures()
        rules += [rule for rule in self._rules_of_params() if isinstance(rule, Xfail)]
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
        if body.variant is not self.case.variant and isinstance(instance, KitClass):
            self.instance._ttk_show(body.variant)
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
        if self._host is not None:
            return self._host.address()
        name = importable_name(type(self.instance))
        if name is None or (module := module_file(namespace_of(name.module))) is None:
            raise UsageError(
                f"{self.case.source}: ranks cannot import this class. Define it at the top level "
                "of a file, not inside a function or an interactive session."
            )
        return Address(module, name.qualname, front_end=f"{__package__}.front_end")

    def _rules_of_params(self) -> Iterable[Rule]:
        """Returns the rules that stand for a `pytest.param`'s marks, unless pytest applies them."""
        marks = self.case.pytest_marks
        return rules_of(marks) if marks and self._host is None else ()

    def _through(self, body: Body, method: Callable[..., Any]) -> Callable[[], Any]:
        """Returns what `unittest` calls in place of `method`."""
        fixtures = {} if self._host is None else self._host.fixtures()

        def test() -> Any:
            # torch's sample generators look the running method up by its name, for their seed.
            vars(self.instance)[self.instance._testMethodName] = method
            return body.call(method, **fixtures)

        async def async_test() -> Any:
            return await body.call_async(method, **fixtures)

        can_await = hasattr(self.instance, "asyncSetUp")
        is_async = can_await and inspect.iscoroutinefunction(self.case.source.function)
        return async_test if is_async else test


def _set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    vars(instance).clear()
    vars(instance).update(attributes)
