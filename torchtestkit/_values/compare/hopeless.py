"""Pairs that differ whatever they hold, and what to write in their place."""

from __future__ import annotations

from collections.abc import Mapping, ValuesView
from types import GeneratorType
from typing import Any, cast

import torch

from .foreign import array_types, python_scalar

_LISTS = (list, tuple, ValuesView)


def never_equal(actual: object, expected: object) -> str | None:
    """Looks into containers too: one such pair among their items is enough."""
    pending, seen = [(actual, expected)], {}
    while pending:
        a, e = pair = pending.pop()
        if (ids := (id(a), id(e))) in seen:
            continue
        seen[ids] = pair  # Held, so that no id is used again.
        if isinstance(a, _LISTS) and isinstance(e, _LISTS):
            pending += zip(a, e, strict=True) if len(a) == len(e) else ()
        elif isinstance(a, Mapping) and isinstance(e, Mapping):
            pending += [(a[key], e[key]) for key in a if key in e]
        elif advice := by_identity(a, e) or _by_shape(a, e):
            return advice
    return None


def by_identity(actual: object, expected: object) -> str | None:
    """For objects that hold tensors, but that `==` does not look into."""
    if actual is expected:
        return None
    for one, other in ((actual, expected), (expected, actual)):
        if isinstance(one, GeneratorType) and isinstance(other, (GeneratorType, *_LISTS)):
            return "a generator equals only itself. Compare lists, as in list(model.parameters())."
    are_modules = isinstance(actual, torch.nn.Module) and isinstance(expected, torch.nn.Module)
    if are_modules and type(actual).__eq__ is type(expected).__eq__ is object.__eq__:
        return "two modules are never equal. Compare their state_dict(); for identity, write `is`."
    return None


def _by_shape(actual: object, expected: object) -> str | None:
    pair = python_scalar(actual), python_scalar(expected)
    for x, other in (pair, pair[::-1]):
        has_dimensions = isinstance(x, array_types()) and cast(Any, x).ndim > 0
        if has_dimensions and isinstance(other, int | float | complex):
            return f"a number equals only a 0-dim tensor. Write torch.full_like(x, {other!r})."
    return None
