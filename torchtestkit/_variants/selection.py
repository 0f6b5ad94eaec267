"""Keeps the variants whose dtype `TORCHTESTKIT_DTYPES` names."""

from __future__ import annotations

import functools

import torch

from .. import _settings
from .._base.errors import UsageError, suggest
from .case import Case, Obstacle


def by_dtype(cases: list[Case]) -> list[Case] | Obstacle:
    """A variant with no dtype is kept. A test that is left with no variant gets an obstacle."""
    if not (names := tuple(_settings.current().dtypes)):
        return cases
    kept = [case for case in cases if case.variant.dtype in (None, *selected(names))]
    own = dict.fromkeys(str(case.variant.dtype).removeprefix("torch.") for case in cases)
    reason = f"runs in {', '.join(own)} alone; this run has {', '.join(names)}"
    return kept or Obstacle(reason, is_error=False)


@functools.cache
def selected(names: tuple[str, ...]) -> list[torch.dtype]:
    known = {name: value for name, value in vars(torch).items() if type(value) is torch.dtype}
    for name in names:
        if name not in known:
            raise UsageError(
                f'TORCHTESTKIT_DTYPES got "{name}", which names no dtype. {suggest(name, known)}'
            )
    return [known[name] for name in names]
