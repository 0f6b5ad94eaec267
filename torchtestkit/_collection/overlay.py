"""Attributes that one class shows to runners, and that its subclasses never see.

Expansion must not leak downwards: a subclass has its own marks and class decorators, which apply
to the tests as they were written.
"""

from __future__ import annotations

import sys
import types
import unittest
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

Show = Callable[["Overlay", object, bool], Any]
"""Takes the overlay, the instance if there is one, and whether a test loader is asking."""

_NOTHING: Any = object()


class Overlay:
    __slots__ = ("covered", "home", "name", "show")

    def __init__(self, home: type, name: str, show: Show) -> None:
        self.home, self.name, self.show = home, name, show
        self.covered = vars(home).get(name, _NOTHING)
        setattr(home, name, self)

    def __get__(self, instance: object, owner: type) -> Any:
        if owner is not self.home:
            return self.written(instance, owner)
        # pytest lists tests through this loader too. Anyone else must get a real function: they
        # may call it, or decorate it for another class. An unknown loader then runs a variant
        # twice, which is the safe way to be wrong.
        asker = sys._getframe(1).f_globals.get("__name__")
        return self.show(self, instance, asker == "unittest.loader")

    def written(self, instance: object, owner: type) -> Any:
        """What the lookup would give without this overlay, or `None`."""
        if self.covered is _NOTHING:
            return getattr(
                super(self.home, owner if instance is None else instance), self.name, None
            )
        bind = getattr(type(self.covered), "__get__", None)
        return self.covered if bind is None else bind(self.covered, instance, owner)


class Family(types.ModuleType):
    """Stands for all the variants of a test, under its name in the source.

    `unittest` must not list it as a test, yet must accept it as a name to load. A module is the
    one thing that meets both needs: it is not callable, and it can have a `load_tests`.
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
    """The same, where the name is also the id of a variant, and so must be listed."""

    def __call__(self) -> unittest.TestSuite:
        return unittest.TestSuite(self._tests())
