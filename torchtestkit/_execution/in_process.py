"""Executes a test in this process: `unittest`'s own `run()`, inside the guards."""

from __future__ import annotations

import dataclasses
import inspect
import unittest
from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import Any

from .. import _expect, _hypothesis, _settings
from .._base.errors import UsageError
from .._compile import backends, session
from .._variants.attach import running
from .._variants.case import Case
from .guards import Guard
from .guards.leak import check_leaks
from .recorder import Recorder

# Ends a body early after a failed subtest, under `--failfast`.
_STOP_SUBTESTS: type[Exception] = unittest.case._ShouldStop  # type: ignore[attr-defined]


def execute_here(
    test: Any,
    case: Case,
    recorder: Recorder,
    guards: Sequence[Guard],
    unittest_run: Callable[[Recorder], object],
) -> None:
    shadows, name = vars(test), test._testMethodName
    method, shadowed = getattr(test, name), shadows.get(name)
    outer = running.cls, running.marks
    if case.variant.compiled and backends.backend_for(None) == backends.NOT_COMPILED:
        test._ttk_show(dataclasses.replace(case.variant, compiled=False))
    shadows[name] = _body(test, case, recorder, method)
    shadows["__unittest_expecting_failure__"] = False  # The verdict applies it, and only once.
    if _settings.current().leak_check:
        guards = [partial(check_leaks, test, recorder), *guards]
    running.cls, running.marks = type(test), case.source.marks
    _expect.compare_only(bool(recorder.expectations))
    try:
        _guarded(test, case, recorder, guards, unittest_run)
    finally:
        _expect.compare_only(False)
        running.cls, running.marks = outer
        del shadows[name]
        if shadowed is not None:
            shadows[name] = shadowed


def _guarded(
    test: unittest.TestCase,
    case: Case,
    recorder: Recorder,
    guards: Sequence[Guard],
    inner: Callable[[Recorder], object],
) -> None:
    """What a guard raises is recorded before the next one out ends, so none hides another's."""
    try:
        if guards:
            with guards[0](case):
                _guarded(test, case, recorder, guards[1:], inner)
        else:
            inner(recorder)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        recorder.raised(test, error)


def _body(
    test: Any, case: Case, recorder: Recorder, method: Callable[..., Any]
) -> Callable[[], Any]:
    def body() -> Any:
        with _Watch(test, recorder):
            keywords = _keywords(test, case)
            backend = backends.backend_for(case.variant.device) if case.variant.compiled else None
            call = partial(_hypothesis.call, test, method, keywords, recorder.peers)
            if not backend:
                return _finished(case, call())
            with session.opened(method, backend, recorder.evidence) as compiled:
                return _finished(case, call(compiled.run))

    async def async_body() -> Any:
        with _Watch(test, recorder):
            return await method(**_keywords(test, case))

    can_await = hasattr(test, "asyncSetUp") and inspect.iscoroutinefunction(case.source.function)
    return async_body if can_await else body


def _keywords(test: Any, case: Case) -> dict[str, Any]:
    variant = case.variant
    return {
        name: variant.params[name]
        if name in variant.params
        else (variant.dtype if name == "dtype" else type(test).device)
        for name in case.keywords
    }


def _finished(case: Case, returned: object) -> object:
    """Refuses a call that only made an object, and so ran none of the body."""
    if returned is None:
        return None
    if inspect.isawaitable(returned):
        getattr(returned, "close", bool)()
        raise UsageError(
            f"{case.source}: nothing awaits this test. Add unittest.IsolatedAsyncioTestCase to "
            "the class's bases, or call asyncio.run() from a plain method."
        )
    if inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        raise UsageError(
            f"{case.source}: a generator is not run as a test. Write @parametrize or "
            "self.subTest() in place of yield."
        )
    return returned


class _Watch:
    """Records how a body ends, at once: the `tearDown` after it may never return."""

    def __init__(self, test: unittest.TestCase, recorder: Recorder) -> None:
        self.test, self.recorder = test, recorder

    def __enter__(self) -> None:
        self.recorder.in_body = True

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self.recorder.in_body = False
        if error is None:
            self.recorder.body_ended = True
        elif not isinstance(error, KeyboardInterrupt | _STOP_SUBTESTS):
            self.recorder.raised(self.test, error, in_body=True)
