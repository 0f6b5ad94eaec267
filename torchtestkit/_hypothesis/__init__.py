"""Calls a test's body, which under hypothesis's `@given` means once for each example."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import FunctionType
from typing import Any

from .subject import Subject

__all__ = ["Subject", "call"]


def call(
    test: Subject,
    method: Callable[..., Any],
    keywords: Mapping[str, Any],
    run: Callable[..., Any] | None = None,
) -> Any:
    """Calls `method` with `keywords`. In a compiled variant, `run` calls the user's function."""
    if run is None and "hypothesis" not in sys.modules:
        return method(**keywords)
    with ExitStack() as stack:
        if others := _other_properties(test, method):
            from .helpers import called_by

            stack.enter_context(called_by(test, others))
        if hasattr(method, "hypothesis"):
            from .examples import explore

            return explore(test, method, keywords, run)
        return method(**keywords) if run is None else run(method, **keywords)


def _other_properties(test: Subject, method: Any) -> list[Any]:
    """Returns the `@given` methods that a test may call: helpers, and tests that it overrides."""
    cls: type = type(test.instance)
    bases = [base for base in cls.__mro__ if hasattr(base, test.name)]
    overridden = [getattr(base, test.name) for base in bases]
    own = getattr(method, "__func__", method)
    found = [*_helpers(cls), *filter(_is_property, overridden)]
    return [function for function in dict.fromkeys(found) if function is not own]


@functools.cache
def _helpers(cls: type) -> list[Any]:
    return [
        value
        for base in cls.__mro__
        for name, value in vars(base).items()
        if not name.startswith("test") and _is_property(value)
    ]


def _is_property(value: object) -> bool:
    return isinstance(value, FunctionType) and "hypothesis" in vars(value)
