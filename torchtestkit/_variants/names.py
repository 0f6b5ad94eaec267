"""Gives a value its text in a test id, the same in every run, and finds a dtype by its name."""

from __future__ import annotations

import enum
import functools
import inspect
import re
from collections.abc import Mapping

import torch

_UNSAFE = re.compile(r"[^A-Za-z0-9_]")
_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme)


def identifier(text: str) -> str:
    return _UNSAFE.sub("_", text)


@functools.cache
def dtypes_by_name() -> Mapping[str, torch.dtype]:
    """Returns torch's dtypes under all their names, such as both `half` and `float16`."""
    return {name: value for name, value in vars(torch).items() if type(value) is torch.dtype}


def stable_text(value: object) -> str | None:
    """Returns a value's text, or `None` if that might hold an address or change between runs."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, str | int | float | complex):
        return str(value)
    if isinstance(value, _TORCH_CONSTANTS):
        return str(value).removeprefix("torch.")
    if isinstance(value, tuple | list):
        parts = [text for item in value if (text := stable_text(item)) is not None]
        return ("_".join(parts) or "empty") if len(parts) == len(value) else None
    if inspect.isclass(value) or inspect.isroutine(value):
        # Closures from one factory share a name, as lambdas do.
        name = getattr(value, "__qualname__", "<>")
        return None if "<" in name else getattr(value, "__name__", None)
    return None
