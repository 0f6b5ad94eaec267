"""Gives a deadline to all that a runner process does, so that `run` and `why` cannot hang."""

from __future__ import annotations

import contextlib
import dataclasses
import unittest

from ... import _settings
from ..._base.kit_class import case_of
from ..._execution.guards import timeout
from ..._outcomes.events import Timeout
from ..._processes import watchdog


class Deadlines:
    """Keeps one deadline at a time. Each method ends the deadline before it."""

    def __init__(self) -> None:
        """Also makes the default timeout hold for the kit's tests, which otherwise have none."""
        settings, self._current = _settings.current(), contextlib.ExitStack()
        self._seconds = settings.timeout or watchdog.TEST_SECONDS
        _settings.adopt(dataclasses.replace(settings, timeout=self._seconds))

    def begin_test(self, test: unittest.TestCase) -> None:
        """A test of the kit's keeps its own deadline, which `@timeout` may have changed."""
        self.end()
        if case_of(test) is None:
            self._current.enter_context(timeout.limited(test.id(), self._seconds))

    def begin_fixtures(self) -> None:
        self.end()
        self._current.enter_context(timeout.limited("A class or module fixture", self._seconds))

    def end(self) -> None:
        with contextlib.suppress(Timeout):  # The timeout has been reported where it was raised.
            self._current.close()
