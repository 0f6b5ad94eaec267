"""Puts marks on tests and classes, reads them back, and notices a mark that was never applied."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from .._base.errors import UsageError
from .._base.kit_class import is_kit_class, own_catalog
from .._base.module_files import namespace_of
from .wrapping import preceded

Target = TypeVar("Target", bound=Callable[..., Any])

_MARKS = "_ttk_marks"
_GUARDS = "_ttk_guards"


class Mark:
    """Holds data about a test. Calling a mark attaches the mark to a method or a class."""

    spelling = "a mark"
    """This is the mark as the user wrote it, without arguments, such as `@dtypes`."""

    def __call__(self, target: Target) -> Target:
        # Each use gets a copy, so that seeing a shared mark on one test says nothing about another.
        return cast(Target, _attach(copy.copy(self), target))

    def devices_named(self) -> Sequence[str]:
        """Returns the device types that this mark names, for expansion to check."""
        return ()

    def guard(self, test: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `test`, so that a call which expansion did not see cannot ignore this mark."""
        guarded = preceded(test, functools.partial(require_seen, self, test))
        setattr(guarded, _GUARDS, test)
        return guarded


class _Running:
    """Holds what `require_seen` knows of the test that is running in this process."""

    cls: type | None = None
    marks: Sequence[Mark] | None = None


def expect_marks(
    cls: type | None, marks: Sequence[Mark] | None
) -> tuple[type | None, Sequence[Mark] | None]:
    """Says which class and marks the running test has. Returns the arguments that undo this."""
    outer = _Running.cls, _Running.marks
    _Running.cls, _Running.marks = cls, marks
    return outer


def marks_on(function: object) -> tuple[Mark, ...]:
    """Returns a test's own marks, from top to bottom."""
    # `@given` copies no private attribute from the function below it.
    below_given = getattr(getattr(function, "hypothesis", None), "inner_test", None)
    marks = getattr(function, _MARKS, None) or getattr(below_given, _MARKS, ())
    return marks if isinstance(marks, tuple) else ()


def marks_by_class(cls: type, test: str) -> list[tuple[Mark, ...]]:
    """Returns the marks on `cls` and on each of its bases, nearest first.

    A mixin that is no relative of the class that defines `test` comes last, whatever its place.
    """
    marked = [base for base in cls.__mro__ if _MARKS in vars(base)]
    if marked[1:]:
        function = getattr(cls, test)
        definers = (base for base in reversed(cls.__mro__) if getattr(base, test, None) == function)
        definer = next(definers, cls)
        marked.sort(key=lambda base: not (issubclass(base, definer) or issubclass(definer, base)))
    return [vars(base)[_MARKS] for base in marked]


def names_of_tests(cls: type) -> list[str]:
    return [name for name in dir(cls) if name.startswith("test") and callable(getattr(cls, name))]


def is_decorated_by_others(function: Callable[..., Any]) -> bool:
    """Whether something besides marks wraps the test, and so may supply arguments."""
    # `functools.wraps` copies the attribute to an outer wrapper, whose `__wrapped__` then differs.
    while getattr(function, _GUARDS, False) is getattr(function, "__wrapped__", None):
        function = getattr(function, _GUARDS)
    return not inspect.isfunction(function) or bool(
        {"__wrapped__", "hypothesis"} & vars(function).keys()
    )


def _attach(mark: Mark, target: Any) -> Any:
    if isinstance(target, type):
        return _attach_to_class(mark, target)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_attach(mark, target.__func__))
    if not callable(target):
        raise UsageError(f"{mark.spelling} goes on a test method or class, not on {target!r}.")
    marked = mark.guard(target)
    setattr(marked, _MARKS, (mark, *marks_on(target)))
    return marked


def _attach_to_class(mark: Mark, cls: type) -> type:
    if own_catalog(cls) is not None:
        raise UsageError(
            f"{cls.__qualname__}: {mark.spelling} comes after the class was collected. "
            "Put it on the class statement, or on a subclass."
        )
    setattr(cls, _MARKS, (mark, *vars(cls).get(_MARKS, ())))
    if not is_kit_class(cls):
        # The class is a mixin, or never meets the kit. Only running its tests will tell which.
        names = names_of_tests(cls)
        if not names:
            raise UsageError(_outside_the_kit(mark, cls.__qualname__))
        for name in names:
            if inspect.isfunction(test := inspect.getattr_static(cls, name)):
                setattr(cls, name, mark.guard(test))
    return cls


def require_seen(mark: Mark, test: object, *call: object) -> None:
    """Runs before a marked test, and refuses a call for which expansion did not see `mark`."""
    name = getattr(test, "__qualname__", None) or repr(test)
    if _Running.marks is None:
        raise UsageError(_outside_the_kit(mark, name))
    # One test may call another, as `super().test_x()` does. Expansion saw that test's marks too.
    if mark in _Running.marks or _is_on_another_test(mark, test):
        return
    raise UsageError(
        f"{name}: {mark.spelling} was not applied. If a decorator above it hides it, give that "
        "decorator functools.wraps or move the mark to the top. A mark has no effect on a method "
        'whose name does not start with "test".'
    )


def _is_on_another_test(mark: Mark, test: object) -> bool:
    """Whether a test of the running test's class, or a function in `test`'s module, has `mark`."""
    for base in getattr(_Running.cls, "__mro__", ()):
        if any(mark in marks_on(getattr(base, name)) for name in names_of_tests(base)):
            return True
    module = namespace_of(getattr(test, "__module__", ""))
    return any(mark in marks_on(module[name]) for name in module if name.startswith("test"))


def _outside_the_kit(mark: Mark, name: str) -> str:
    return (
        f"{name}: {mark.spelling} works on the tests of a torchtestkit class, and under pytest on "
        "functions and plain classes. Derive a unittest class from torchtestkit.TestCase, "
        "DeviceTestCase or MultiProcessTestCase."
    )
