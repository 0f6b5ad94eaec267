"""Finds the elements that an indexing operator uses, so that two streams may share one tensor."""

from __future__ import annotations

from typing import Any

from ..ordering import lanes

_TAKE_A_LIST = ("index", "_index_put_impl_")
_TAKE_A_DIMENSION = ("index_select", "index_copy_", "index_add_", "index_fill_")
OPERATORS = _TAKE_A_LIST + _TAKE_A_DIMENSION

_MOST_INDICES = 1024  # The race checker keeps a copy of them.


def indices(operator: str, args: list[Any]) -> tuple[Any, ...] | None:
    """Returns the subscript for the first of `args`, or `None` to count all of that tensor."""
    # Without a side stream, the copies would cost time and seldom matter.
    if not any(lane.number for lane in lanes.made) or not args[0].dim() or 0 in args[0].stride():
        return None
    given = args[1] if operator in _TAKE_A_LIST else [*[None] * (args[1] % args[0].dim()), args[2]]
    if sum(x.numel() for x in given if x is not None) > _MOST_INDICES:
        return None
    return tuple(slice(None) if x is None else x.clone() for x in given)
