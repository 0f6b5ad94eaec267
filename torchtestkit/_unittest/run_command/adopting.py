"""Under `TORCHTESTKIT_ADOPT`, loads plain `unittest` tests with their twins, and adopts them."""

from __future__ import annotations

import unittest
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ... import _settings
from ..._base.kit_class import KitClass, is_kit_class
from ..observer import stands_for_a_module
from ..suites import prune, tests_in


class Loader(unittest.TestLoader):
    """Imports `adoption`, and so torch, only after a test module has had its chance to."""

    def __init__(self) -> None:
        super().__init__()
        self._modules: set[str] = set()

    def getTestCaseNames(self, testCaseClass: type[unittest.TestCase]) -> Sequence[str]:
        self._meet(testCaseClass)
        return super().getTestCaseNames(testCaseClass)

    def loadTestsFromName(self, name: str, module: ModuleType | None = None) -> unittest.TestSuite:
        """Lets a twin's name select that twin, and a method's name select its twin too."""
        if name.endswith("_compiled") and (owner := name.rpartition(".")[0]):
            unittest.TestLoader.loadTestsFromName(self, owner, module)  # This adds the twins.
        suite = super().loadTestsFromName(name, module)
        match list(suite):
            case [unittest.TestCase(_testMethodName=method) as test] if name.endswith(f".{method}"):
                from .. import adoption

                self._meet(cls := type(test))
                suite.addTests(cls(t) for t, own in adoption.twins_of(cls).items() if own == method)
        return suite

    def _meet(self, cls: type) -> None:
        from .. import adoption

        if not is_kit_class(cls) and cls.__module__ != "unittest.loader":
            adoption.add_twins(cls)
            is_usual = _settings.current().seed == _settings.Settings.seed
            if is_usual and cls.__module__ not in self._modules:
                self._modules.add(cls.__module__)
                adoption.note_seeding(cls.__module__)


def adopt_all(suite: Any) -> None:
    from ..._execution.guards.seed import reseed
    from .. import adoption

    prune(
        suite,
        lambda test: not _is_plain(test) or adoption.is_wanted(type(test), test._testMethodName),
    )
    for test in filter(_is_plain, tests_in(suite)):
        adoption.adopt(test)
    reseed()


def _is_plain(test: object) -> bool:
    is_a_test = isinstance(test, unittest.TestCase) and not stands_for_a_module(test)
    return is_a_test and not isinstance(test, KitClass)
