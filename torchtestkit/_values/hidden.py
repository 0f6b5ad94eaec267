"""Looks into values that have no parts to list, such as a future, a storage or a closure.

What it finds may not be all that they hold. It can show that two of them differ, but never that
they are equal.
"""

from __future__ import annotations

import contextlib
import gc
import types
from typing import Any

import torch

from .parts import (
    ATOMS,
    CODE,
    attributes,
    comes_from,
    is_equal_by_identity,
    is_iterator,
    is_stand_in,
)

# These refer to tensors in passing, and two of them differ even if the tensors do not.
_NAMES = ("unittest.", "logging.", "_pytest.", "torch.export.", "torch.fx.", "torch.library.")


def hidden_parts(one: Any, other: Any) -> tuple[Any, Any] | None:
    """Returns what each of two such values holds, if `==` tells them apart by identity alone."""
    cls = type(one)
    if cls is not type(other) or cls in ATOMS or is_stand_in(one) or is_iterator(one):
        return None
    if cls is types.FunctionType:
        return (captured(one), captured(other)) if one.__code__ is other.__code__ else None
    is_a_name = issubclass(cls, CODE) or comes_from(cls, _NAMES)
    if is_a_name or not is_equal_by_identity(cls) or issubclass(cls, torch.Generator):
        return None
    with contextlib.suppress(Exception):  # A future may hold an error, and a storage no memory.
        return _held(one), _held(other)
    return None


def captured(function: types.FunctionType) -> list[Any]:
    """Returns the values that a function holds in its closure and in its defaults."""
    cells = [gc.get_referents(cell) for cell in function.__closure__ or ()]
    return [cells, function.__defaults__, function.__kwdefaults__]


def _held(value: Any) -> Any:
    if isinstance(value, torch.Future):
        future: Any = value
        return [future.value()] if future.done() else []
    if isinstance(value, torch.UntypedStorage):
        return torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
    return attributes(value) or gc.get_referents(value)
