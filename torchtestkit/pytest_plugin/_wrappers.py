"""Helps the hook wrappers, which are of pluggy's older style so that pytest 7 can load them."""

from __future__ import annotations

from typing import Any


def result_of(outcome: Any) -> Any:
    """Returns the wrapped hook's result, or `None` if the hook raised, as on Ctrl-C.

    A wrapper must not raise in that case: pluggy would warn, and skip the other wrappers.
    """
    return outcome.get_result() if outcome.excinfo is None else None
