"""Calls a body, which under hypothesis's `@given` means once for each example."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .peers import Peers

__all__ = ["Peers", "call"]


def call(
    test: Any,
    method: Callable[..., Any],
    keywords: Mapping[str, Any],
    peers: Peers | None,
    run: Callable[..., Any] | None = None,
) -> Any:
    """`run` makes the calls to the user's own function, if they are to be compiled."""
    if hasattr(method, "hypothesis"):
        from .examples import explore

        return explore(test, method, keywords, peers, run)
    return method(**keywords) if run is None else run(method, **keywords)
