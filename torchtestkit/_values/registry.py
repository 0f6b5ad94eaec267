"""Asks torch's pytree registry about a type. The registry is private, so it is probed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

_NODES: dict[type, Any] = {}
with contextlib.suppress(ImportError):  # Without it, registered types are read by their attributes.
    from torch.utils._pytree import SUPPORTED_NODES as _NODES


def flatten(value: object) -> tuple[list[str], list[Any], Any] | None:
    """Returns the steps to a registered value's children, the children, and their context.

    The result is `None` for a type that is not registered, and for a registered constant, which
    has no children.
    """
    if (node := _NODES.get(type(value))) is None:
        return None
    children, context = node.flatten_fn(value)
    if not (children := list(children)):
        return None
    if getattr(node, "flatten_with_keys_fn", None) is not None:
        with contextlib.suppress(NotImplementedError):
            steps = [str(key) for key, _ in node.flatten_with_keys_fn(value)[0]]
            if len(set(steps)) == len(children):
                return steps, children, context
    return [f"[{index}]" for index in range(len(children))], children, context


def unflatten(like: object, children: Sequence[Any], context: Any) -> Any:
    """Builds a value of the same registered type as `like`."""
    return _NODES[type(like)].unflatten_fn(list(children), context)
