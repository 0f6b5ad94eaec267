"""Gives the compiler a place to start."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def framed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function or a module, since torch 2.8 compiles its own only inside another."""
    return lambda *args, **kwargs: function(*args, **kwargs)
