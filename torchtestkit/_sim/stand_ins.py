"""Helps to replace a class of torch's whose constructor cannot be taught a device."""

from __future__ import annotations

from typing import Any


def metaclass_for(native: type) -> Any:
    """Returns the metaclass of a subclass that every instance of `native` passes for."""

    class StandsIn(type(native)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return type.__instancecheck__(native if cls.__base__ is native else cls, value)

        def __subclasscheck__(cls, other: type) -> bool:
            return type.__subclasscheck__(native if cls.__base__ is native else cls, other)

    return StandsIn
