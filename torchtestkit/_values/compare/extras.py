"""Picks the attributes to compare beside a container's items or a dataclass's fields.

`==` overlooks such attributes, as the mask on a list of tensors or what `__post_init__` sets. In a
value that holds tensors they count, as the attributes of any other object with tensors do.
"""

from __future__ import annotations

import enum
from typing import Any

import torch

from ..foreign import python_scalar
from ..parts import ATOMS, Kind, Opened, attributes, flat, is_equal_by_identity
from .pair import Pair

_SETTINGS = ATOMS | {list, tuple, dict, torch.Size, torch.device, torch.dtype}


def extras_to_compare(pair: Pair, a: Opened, e: Opened) -> list[dict[str, Any]]:
    """Returns the attributes that count in each of two values of one type, by step."""
    values = pair.actual, pair.expected
    if not (a.extras or e.extras) or not any(map(pair.survey.holds, values)):
        return [{}, {}]
    sides = [{f".{name}": part for name, part in attributes(x).items()} for x in values]
    steps = [step for step in {**a.extras, **e.extras} if _counts(step, sides, pair, a.kind)]
    if steps:  # An attribute that is a second name for the same part on both sides says no more.
        twins = {(id(x), id(y)) for x, y in zip(a.parts, e.parts, strict=False)}
        steps = [
            step
            for step in steps
            if not all(step in side for side in sides)
            or (id(sides[0][step]), id(sides[1][step])) not in twins
        ]
    return [{step: side[step] for step in steps if step in side} for side in sides]


def _counts(step: str, sides: list[dict[str, Any]], pair: Pair, kind: Kind) -> bool:
    """Tensors count, and so do public settings. A private one is bookkeeping, as `_metadata` is."""
    holds_tensors = [pair.survey.holds(side.get(step)) for side in sides]
    if not step.startswith("._"):
        return any(holds_tensors) or all(_is_a_setting(side.get(step)) for side in sides)
    if kind is Kind.DATACLASS and not is_equal_by_identity(type(pair.actual)):
        return all(holds_tensors)  # On one side alone, it is a cache that was filled on first use.
    return any(holds_tensors)


def _is_a_setting(value: object) -> bool:
    """Says whether the value is made of numbers, texts and the like, and has no handle in it."""
    parts = map(python_scalar, flat(value))
    return all(type(part) in _SETTINGS or issubclass(type(part), enum.Enum) for part in parts)
