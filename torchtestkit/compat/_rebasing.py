"""Puts a base class that compat lacks on the kit's engine, and keeps that class's helper methods.

For `JitTestCase`, the class that `rebased` makes looks its methods up in this order:

    JitTestCase and its own bases    helpers, and a `setUp` that calls `super()`
    compat's TestCase                the kit's engine and assertions
    a bypass                         sends `super().run()` and the like past the next class
    torch's TestCase                 the helpers that compat lacks
    expecttest's TestCase
"""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import Any

import expecttest

from .._base import compat_names
from .._base.errors import UsageError
from .._base.kit_class import is_kit_class
from .._variants.attach import names_of_tests
from ._case import TestCase


def rebased(old: Any) -> Any:
    """Returns a subclass of `old`, one of torch's test classes, whose tests run on the kit.

    Anything that is not built on torch's `TestCase` is returned as it is.

    Example:
        from torch.testing._internal.jit_utils import JitTestCase
        JitTestCase = rebased(JitTestCase)
    """
    return _rebased(old) if isinstance(old, type) else old


def engine_for(cls: type) -> type:
    """Returns the base to put after `cls`, so that the tests of a subclass run on the kit."""
    if not (replaced := [base for base in cls.__mro__ if _twin(base)]):
        return TestCase
    nearest, *others = replaced
    if strangers := [base.__name__ for base in others if not issubclass(nearest, base)]:
        raise UsageError(
            f"{cls.__name__} derives from torch's {nearest.__name__} and {strangers[0]}, which "
            "cannot both be rebased. Derive it from compat's classes of those names."
        )
    return _shield(nearest)


@functools.cache
def _rebased(old: type) -> type:
    if is_kit_class(old) or (engine := engine_for(old)) is TestCase:
        return old
    bases = (engine,) if issubclass(engine, old) else (old, engine)
    # A base that has tests of its own was collected, and under its own module's name.
    has_tests = bool(names_of_tests(old))
    module = old.__module__ if has_tests else __name__
    return type(old.__name__, bases, {"__module__": module, "__test__": has_tests})


def _twin(old: type) -> type | None:
    """Returns the class that stands for `old` in compat, if there is one."""
    path = compat_names.below_old(f"{old.__module__}.{old.__qualname__}")
    if path is None or not compat_names.is_ours(path):
        return None
    module, _, name = path.rpartition(".")
    twin = getattr(importlib.import_module(f"{compat_names.NEW}.{module}"), name)
    return twin if is_kit_class(twin) else None


@functools.cache
def _shield(old: type) -> type:
    """Returns a class that has the behaviour of `old`'s twin, and only the extras of `old`."""
    plain = expecttest.TestCase
    overridden = {name for base in old.__mro__ if _twin(base) for name in vars(base)}
    bypass = {
        name: inspect.getattr_static(plain, name)
        for name in overridden
        if callable(getattr(plain, name, None))
    }
    bypass |= dict.fromkeys(overridden.intersection(compat_names.HOOKS))
    bases: Any = (_twin(old), type("Bypass", (), bypass), old)
    return type(old.__name__, bases, {"__module__": __name__, "__test__": False})
