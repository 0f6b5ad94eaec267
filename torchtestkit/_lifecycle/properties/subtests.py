"""`subTest` under `@given`, where a failure must reach hypothesis if it is to be shrunk."""

from __future__ import annotations

import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._report.events import Kind
from ..._report.tracebacks import add_note
from ..recorder import kind_of


class Subtests:
    """Hypothesis's own stand-in warns, names no subtest, and lets one skip hide all the rest."""

    def __init__(self, test: unittest.TestCase) -> None:
        self._real = test.subTest
        self._skipped: tuple[str, tuple[Any, ...], dict[str, Any]] | None = None

    @contextmanager
    def subTest(self, /, *msg: Any, **params: Any) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if kind_of(error) is not Kind.SKIP:
                names = [*map(str, msg), *(f"{name}={value!r}" for name, value in params.items())]
                add_note(error, f"In the subtest ({', '.join(names)}).")
                raise
            self._skipped = self._skipped or (str(error), msg, params)

    def report_a_skip(self) -> None:
        """One for all the examples, so that the test is not counted as a pass."""
        if self._skipped is not None:
            reason, msg, params = self._skipped
            with self._real(*msg, **params):
                raise unittest.SkipTest(reason)
