"""Calls a test's function with its variant's arguments, and records how the call ends."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import TracebackType
from typing import Any

from .. import _hypothesis
from .._base.errors import UsageError
from .._compile import backends, session
from .._sim import findings
from .interfaces import Test
from .plugins import IDLE
from .recorder import Recorder


class RecordedBody:
    """Implements `Body`, and records each error at once, since a teardown may never return."""

    def __init__(self, test: Test, recorder: Recorder) -> None:
        self._test, self._recorder = test, recorder
        self.variant = variant = test.case.variant
        self._backend = backends.backend_for(variant.device) if variant.compiled else None
        if variant.compiled and self._backend == backends.NOT_COMPILED:
            self.variant = dataclasses.replace(variant, compiled=False)

    def call(self, function: Callable[..., Any], /, **fixtures: Any) -> Any:
        test, recorder = self._test, self._recorder
        with self, self._findings():
            if test.case.source.is_adopted and not self._backend:
                return function(**fixtures)  # The kit's rules for a body are not this test's.
            subject = _hypothesis.Subject(
                test.id, test.case.source.name, test.instance, recorder.peers
            )
            call = partial(_hypothesis.call, subject, function, fixtures | self._keywords())
            if not self._backend:
                return self._finished(call())
            with session.opened(function, self._backend, recorder.evidence) as compiled:
                return self._finished(call(compiled.run))

    async def call_async(self, function: Callable[..., Any], /, **fixtures: Any) -> Any:
        with self, self._findings():
            return await function(**fixtures | self._keywords())

    def _findings(self) -> AbstractContextManager[None]:
        """Lets a race or a limit of the simulator decide, before the body's ending is recorded."""
        return findings.deciding(*self._test.control_flow) if findings.is_installed else IDLE

    def __enter__(self) -> None:
        self._recorder.in_body = True

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self._recorder.in_body = False
        if error is None:
            self._recorder.body_ended = True
        elif not isinstance(error, (KeyboardInterrupt, *self._test.control_flow)):
            self._recorder.raised(error, in_body=True)

    def _keywords(self) -> dict[str, Any]:
        return {name: self._test.argument(name) for name in self._test.case.keywords}

    def _finished(self, returned: object) -> object:
        """Refuses a call that only made a coroutine or a generator, and so ran none of the body."""
        source = self._test.case.source
        if returned is None or source.is_adopted:
            return returned
        if inspect.isawaitable(returned):
            getattr(returned, "close", bool)()
            raise UsageError(
                f"{source}: nothing awaits this test. Add unittest.IsolatedAsyncioTestCase to "
                "the class's bases, or call asyncio.run() from a plain method."
            )
        if inspect.isgenerator(returned) or inspect.isasyncgen(returned):
            raise UsageError(
                f"{source}: a generator is not run as a test. Write @parametrize or "
                "self.subTest() in place of yield."
            )
        return returned
