"""Keeps the variants whose dtype `TORCHTESTKIT_DTYPES` names."""

from __future__ import annotations

import functools

import torch

from .. import _settings
from .._base.errors import UsageError, suggest
from .case import Case, Obstacle
from .names import dtypes_by_name


def by_dtype(cases: list[Case]) -> list[Case] | Obstacle:
    """Returns the cases that have a selected dtype or none, or an obstacle if no case is left."""
    if not (names := tuple(_settings.current().dtypes)):
        return cases
    kept = [case for case in cases if case.variant.dtype in (None, *selected(names))]
    own = dict.fromkeys(str(case.variant.dtype).removeprefix("torch.") for case in cases)
    reason = f"runs in {', '.join(own)} alone; this run has {', '.join(names)}"
    return kept or Obstacle(reason, is_error=False)


@functools.cache
def selected(names: tuple[str, ...]) -> list[torch.dtype]:
    known = dtypes_by_name()
    for name in names:
        if name not in known:
            raise UsageError(
                f'TORCHTESTKIT_DTYPES got "{name}", which names no dtype. {suggest(name, known)}'
            )
    return [known[name] for name in names]
