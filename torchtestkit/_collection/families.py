"""Lets the name of a test in the source stand for all its variants, for `unittest`'s loader."""

from __future__ import annotations

import types
import unittest
from collections.abc import Callable
from fnmatch import fnmatchcase


class Family(types.ModuleType):
    """Stands for all the variants of a test, under its name in the source.

    `unittest` must not list a family as a test, yet must accept it as a name to load. Only a module
    meets both needs: a module is not callable, and can have a `load_tests`.
    """

    def __init__(self, name: str, tests: Callable[[], list[unittest.TestCase]]) -> None:
        super().__init__(name)
        self._tests = tests

    def load_tests(self, loader: unittest.TestLoader, *ignored: object) -> unittest.TestSuite:
        patterns = loader.testNamePatterns or ["*"]
        return loader.suiteClass(
            [test for test in self._tests() if any(fnmatchcase(test.id(), p) for p in patterns)]
        )


class ListedFamily(Family):
    """Makes `unittest` list a `Family` as a test, because its name is also a variant's id."""

    def __call__(self) -> unittest.TestSuite:
        return unittest.TestSuite(self._tests())
