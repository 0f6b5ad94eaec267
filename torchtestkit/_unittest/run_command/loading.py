"""Loads tests by `unittest`'s arguments, as `run`, `list` and `why` all do."""

from __future__ import annotations

import contextlib
import sys
import unittest
from typing import Any

from ... import _settings
from ..._base.errors import UsageError
from ..._base.kit_class import case_of
from .. import demands
from ..suites import tests_in
from . import adopting


class Loading(unittest.TestProgram):
    """Reads `sys.argv`, loads the tests, and calls `runTests`, all as it is created."""

    test: unittest.TestSuite
    testLoader: unittest.TestLoader

    def __init__(self) -> None:
        with _settings.previewed():
            self._adopts = _settings.current().adopt
        loader = adopting.Loader() if self._adopts else unittest.defaultTestLoader
        super().__init__(module=None, testLoader=loader, exit=False)

    def createTests(self, *args: Any, **kwargs: Any) -> None:
        with _settings.previewed(), contextlib.suppress(UsageError):
            demands.install_simulator()
        super().createTests(*args, **kwargs)
        try:
            if self._adopts:
                adopting.adopt_all(self.test)
            # A kit class that has failed to import has said the same already.
            if not self.testLoader.errors:
                demands.check(has_cases=any(map(case_of, tests_in(self.test))))
        except UsageError as error:
            print(f"torchtestkit: {error}", file=sys.stderr)
            sys.exit(2)
