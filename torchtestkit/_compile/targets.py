"""Stands on the left of an assignment, so that what it does to a tensor can be compiled.

The rewrite keeps `x[i] = y` and `self.total += y` as the statements that they are, and only wraps
the `x` or the `self`. Python then evaluates their parts in its own order.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any

Apply = Callable[..., Any]
"""Takes a function and its arguments, and makes the call as one of the test's own."""

_IN_PLACE = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"


class Assigned:
    """The tensor in `tensor[key] = value`."""

    def __init__(self, tensor: object, apply: Apply) -> None:
        self._tensor, self._apply = tensor, apply

    def __setitem__(self, key: object, value: object) -> None:
        self._apply(operator.setitem, self._tensor, key, value)


class Updated:
    """The owner in `owner[key] += value` or `owner.name += value`."""

    def __init__(self, owner: object, apply: Apply) -> None:
        object.__setattr__(self, "state", (owner, apply))

    def __getattribute__(self, name: str) -> _Operand:
        owner, apply = _state(self)
        return _Operand(getattr(owner, name), apply)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_state(self)[0], name, value)

    def __getitem__(self, key: object) -> _Operand:
        owner, apply = _state(self)
        return _Operand(apply(operator.getitem, owner, key), apply)

    def __setitem__(self, key: object, value: object) -> None:
        owner, apply = _state(self)
        apply(operator.setitem, owner, key, value)


def _state(updated: Updated) -> tuple[object, Apply]:
    state: tuple[object, Apply] = object.__getattribute__(updated, "state")
    return state


class _Operand:
    """The value on the left of an in-place operator. It has a method for each of them."""

    def __init__(self, value: object, apply: Apply) -> None:
        self._value, self._apply = value, apply

    def update(self, function: Callable[[Any, Any], Any], other: object) -> Any:
        return self._apply(function, self._value, other)


for _name in _IN_PLACE.split():
    setattr(_Operand, f"__i{_name}__", partialmethod(_Operand.update, vars(operator)[f"i{_name}"]))
