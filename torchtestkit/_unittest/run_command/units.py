"""Cuts a suite into the units that must run in one process, and lets workers claim those."""

from __future__ import annotations

import contextlib
import hashlib
import sys
import unittest
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..suites import tests_in

IMPORT_ERROR = "unittest.loader._FailedTest."
"""The id that `unittest` gives a module which it cannot import is this, and then the name."""

_STOP = "stop"


class Unit(unittest.TestSuite):
    """Holds a class, a module that has module fixtures, or a suite of the user's own class."""

    claim: Callable[[Unit], bool] | None = None
    """If this is set, the unit runs only if the call says that it is this worker's."""
    name = ""
    """This is the same in every worker."""

    def ids(self) -> list[str]:
        return [test.id() for test in tests_in(self)]

    def run(self, result: Any, debug: bool = False) -> Any:
        is_ours = not result.shouldStop and (self.claim is None or self.claim(self))
        return super().run(result, debug) if is_ours else result


def units_of(suite: Any) -> list[Unit]:
    units: dict[object, Unit] = {}
    for member in _members(suite):
        units.setdefault(_unit_key(member), Unit()).addTest(member)
    seen = Counter[str]()
    for unit in units.values():
        digest = hashlib.sha256(ascii(sorted(unit.ids())).encode()).hexdigest()[:20]
        seen[digest] += 1
        unit.name = f"{digest}-{seen[digest]}"
    return [unit for unit in units.values() if unit.countTestCases()]


def _members(suite: Any) -> Iterator[Any]:
    for member in suite:
        yield from _members(member) if type(member) in (unittest.TestSuite, Unit) else [member]


def _unit_key(member: Any) -> object:
    """Returns a value that is equal for the tests and suites that must share a unit."""
    first = next(tests_in([member]), member)
    module = sys.modules.get(type(first).__module__)
    if hasattr(module, "setUpModule") or hasattr(module, "tearDownModule"):
        return module
    return type(member) if member is first else id(member)


def is_named(test: str, names: Collection[str]) -> bool:
    """Whether `names` has the id `test`, or the id of its class or module.

    If `package.module` is asked for and cannot be imported, `unittest` calls it just `module`.
    """
    parts = test.removeprefix(IMPORT_ERROR).split(".")
    starts = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
    return any(name in names for name in (*starts, *parts[:-2]))


def is_an_import_error(test: unittest.TestCase) -> bool:
    return test.id().startswith(IMPORT_ERROR)


def put_first(suite: Any, names: Collection[str]) -> None:
    """Moves these tests to the front, each with its unit, so that no fixture runs twice."""

    def is_later(members: Any) -> bool:
        return not any(is_named(test.id(), names) for test in tests_in(members))

    units = units_of(suite)
    for unit in units:
        classes: dict[type, list[Any]] = {}
        for member in sorted(unit, key=lambda member: is_later([member])):
            classes.setdefault(type(member), []).append(member)
        unit._tests = [member for members in classes.values() for member in members]
    suite._tests = sorted(units, key=is_later)


def longest_first(units: list[Unit], seconds: Mapping[str, float]) -> list[Unit]:
    """A test with no known time counts as an average one."""
    usual = sum(seconds.values()) / len(seconds) if seconds else 1.0
    return sorted(units, key=lambda unit: -sum(seconds.get(test, usual) for test in unit.ids()))


class Claims:
    """Gives each name to the first worker that asks for it. A claim is a file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, name: str) -> bool:
        with contextlib.suppress(FileExistsError):
            if not self.is_taken(_STOP):
                (self._folder / name).touch(exist_ok=False)
                return True
        return False

    def is_taken(self, name: str) -> bool:
        return (self._folder / name).exists()

    def stop(self) -> None:
        """Lets no worker begin another unit."""
        self.take(_STOP)

    def are_left(self, names: Collection[str]) -> bool:
        return not self.is_taken(_STOP) and not all(map(self.is_taken, names))
