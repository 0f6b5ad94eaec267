"""Puts a step before a test, and leaves the test looking as it was written."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Test = Callable[..., Any]
Decorator = Callable[[Any], Any]
Step = Callable[[tuple[Any, ...], dict[str, Any]], object]
"""A step takes a call's arguments, `self` first, and its keywords, which the step may change."""


def preceded(test: Test, step: Step = lambda args, kwargs: None) -> Test:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step(args, kwargs)
        return test(*args, **kwargs)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        step(args, kwargs)
        return await test(*args, **kwargs)

    return functools.wraps(test)(async_wrapper if inspect.iscoroutinefunction(test) else wrapper)
