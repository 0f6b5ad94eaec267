"""Keeps the meaning of `==` for all in a comparison that is not a tensor.

In data, such as a dict of tensors, Python's floats get a tolerance and a list matches a tuple. An
object that happens to hold a tensor must not bring those allowances to the values around it.
"""

from __future__ import annotations

import contextlib
import enum
import sys
from collections import UserList, deque
from collections.abc import Mapping, Sequence, ValuesView

from ..foreign import array_types
from ..reach import Survey, goes_by_identity, is_data, outer_parts
from .pair import Pair, Steps

_FAMILIES = ((list, UserList), tuple, deque, Mapping)


class Content(enum.Enum):
    """What two values hold, which decides how they are compared."""

    PLAIN = enum.auto()
    """No tensors of their own, so that `==` can decide."""
    UNSEEN = enum.auto()
    """None either, but a module, an iterator or a set of tensors, which `==` cannot see into."""
    OBJECTS = enum.auto()
    """Tensors, but only in objects, attributes or keys."""
    DATA = enum.auto()
    """A tensor that is reached through sequences, mappings and dataclasses alone."""


def content_of(actual: object, expected: object) -> Content:
    """Says what the two sides of a comparison hold."""
    parts = []
    for part in outer_parts(actual, expected):
        if issubclass(type(part), array_types()):
            return Content.DATA
        parts.append(part)
    if not parts:
        return Content.PLAIN
    survey = Survey()
    if survey.have_their_own(actual, expected):
        return Content.OBJECTS
    return Content.UNSEEN if any(goes_by_identity(x, survey) for x in parts) else Content.PLAIN


def are_of_one_family(actual: object, expected: object) -> bool:
    """Says whether `==` lets containers of these two types be equal. A list is never a tuple."""
    return any(isinstance(actual, kinds) and isinstance(expected, kinds) for kinds in _FAMILIES)


def is_left_to_eq(pair: Pair) -> bool:
    """Says whether `==` decides on two containers that have rules of their own, as counters do."""
    sides = pair.actual, pair.expected
    if not pair.strict or pair.in_object or all(type(x) in (list, tuple, dict) for x in sides):
        return False
    if not all(isinstance(side, Mapping | Sequence | ValuesView) for side in sides):
        return False
    if any(map(pair.survey.holds, sides)) or pair.survey.have_their_own(*sides):
        return False
    return not any(goes_by_identity(part, pair.survey) for part in outer_parts(*sides))


def is_call(value: object) -> bool:
    """Says whether `value` is a mock's record of a call, or what `mock.call` makes."""
    mock = sys.modules.get("unittest.mock")
    return mock is not None and type(value) is type(mock.call)


def compare_calls(pair: Pair) -> Steps | None:
    """Compares a record of a call with a value, or returns `None` if it counts as a plain tuple.

    A record may or may not have the method's name in front, which its own `__eq__` allows for.
    """
    actual, expected = pair.actual, pair.expected
    with contextlib.suppress(Exception):  # An argument's `__eq__` may stumble over its tensors.
        if not is_data(actual, expected) and actual == expected:
            return iter(())
    if not (is_call(actual) and is_call(expected)):
        return None
    size = min(len(actual), len(expected))
    return iter([pair.below("", tuple(actual)[-size:], tuple(expected)[-size:])])
