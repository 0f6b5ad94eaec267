"""Gives the tests of the kit's classes what pytest denies `unittest`: fixtures as arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest

from .._base.kit_class import own_catalog
from .._variants import misuse, pytest_style
from .._variants.attach import is_decorated_by_others
from .._variants.case import Case
from . import _internals


class MethodWithFixtures(pytest.Function):
    """Is a test of a kit class that pytest treats as it would a method of a plain class."""

    def _getinstance(self) -> Any:
        return self.cls(self.originalname)

    def _getobj(self) -> Any:
        return getattr(self.instance, self.originalname)

    @property
    def instance(self) -> Any:
        if "_instance" not in vars(self):
            self._instance = self._getinstance()
        return self._instance

    _testcase = instance  # pytest 7 looks here for the instance that `setUpClass` needs.

    def teardown(self) -> None:
        _internals.forget_instance(self)


def in_pytests_style(collector: pytest.Class, nodes: Sequence[Any]) -> Iterator[Any]:
    """Takes what pytest has collected from a kit class, and yields the items to run for it."""
    marks, cases = collector.own_markers, own_catalog(collector.obj).cases
    marks[:] = [mark for mark in marks if not pytest_style.is_translated(mark)]
    for node in nodes:
        case = cases.get(node.name)
        for item in (case and _with_fixtures(collector, node, case)) or [node]:
            for mark in case.pytest_marks if case else ():
                item.own_markers.append(mark)
                item.keywords[mark.name] = mark
            yield item


def _with_fixtures(collector: pytest.Class, node: Any, case: Case) -> list[pytest.Function] | None:
    """Returns `None` for a test that takes no fixture, or that will report a missing one."""
    function, names = case.source.function, case.fixtures
    if case.obstacle or collector.obj._ttk_executor is not None:
        return None
    if is_decorated_by_others(function):
        # An argument is taken to be the decorator's, unless a fixture has its name.
        taken = {*case.keywords, *case.variant.params, *names, "device", "dtype"}
        others = [name for name in misuse.arguments_needed(case.source) if name not in taken]
        names += tuple(name for name in others if _internals.is_a_fixture(node, name))
    if not names:
        return None
    stand_in = _stand_in(case, names)
    items = _internals.generate(collector, case.name, stand_in, MethodWithFixtures)
    missing = [n for n in names if n != "request" and not _internals.definitions(items[0], n)]
    node.stash[MISSING] = missing
    return None if missing else items


MISSING = pytest.StashKey[Sequence[str]]()
"""This has the arguments of a kit class's test for which there is no fixture."""


def _stand_in(case: Case, fixtures: Sequence[str]) -> Callable[..., None]:
    """Returns a function from which pytest can tell the fixtures and parameters of `case`."""

    def function() -> None: ...

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    marks = pytest_style.unpacked(getattr(case.source.function, "pytestmark", ()))
    function.__name__ = case.source.name
    vars(function).update(
        __signature__=inspect.Signature([inspect.Parameter(n, kind) for n in ("self", *fixtures)]),
        pytestmark=[mark for mark in marks if not pytest_style.is_translated(mark)],
        _ttk_case=case,
    )
    return function
