"""Flattens what an operator or a module returns, so that checks can go through it by path."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._numerics.derivatives import Tensors
from .._numerics.noise import unequal
from .._numerics.numbers import widened
from .._numerics.stored import dense_parts, inexact_in
from .._values.compare import Options
from .._values.foreign import from_array

Result = dict[str, Any]
"""What a call gave, by path. Its tensors are all dense."""

CLASS = ".__class__"
"""The last step of the path at which a result names the class of an object."""

_EXACTLY = Options(0, 0, equal_nan=True)


def flattened(leaves: Iterable[tuple[str, Any]]) -> Result:
    """Makes a result of leaves and their paths. An array becomes a tensor."""
    result: Result = {}
    for path, leaf in leaves:
        leaf = _as_tensor(leaf)
        result |= dense_parts(path, leaf) if isinstance(leaf, torch.Tensor) else {path: leaf}
    return result


def inexact_of(result: Mapping[str, Any]) -> Tensors:
    """Returns the floating and complex tensors of a result."""
    return {k: x for k, x in result.items() if isinstance(x, torch.Tensor) and inexact_in(x)}


def shapes_of(tensors: Tensors) -> dict[str, torch.Size]:
    return {path: tensor.shape for path, tensor in tensors.items()}


def says_something(result: Mapping[str, Any]) -> bool:
    """Says whether a result holds anything but `None`, NaN and empty tensors."""
    return any(
        not widened(leaf).isnan().all() if isinstance(leaf, torch.Tensor) else leaf is not None
        for path, leaf in result.items()
        if not path.endswith(CLASS)
    )


def changes(after: Result, before: Result) -> list[str]:
    """Returns the paths at which two records differ."""
    return [
        path
        for path in before | after
        if unequal({"": after.get(path)}, {"": before.get(path)}, _EXACTLY)
    ]


def shown(path: str) -> str:
    """Returns the path of an argument as a failure shows it: `args[0]`."""
    return path.removeprefix(".")


def gradient_by(path: str) -> str:
    """Returns what a failure calls an operator's gradient by the argument at `path`."""
    return f"the gradient by {shown(path)}"


def _as_tensor(leaf: Any) -> Any:
    """Copies an array into a tensor, since a reference may answer in numpy."""
    converted = from_array(leaf) if hasattr(leaf, "__array_interface__") else None
    return leaf if converted is None else converted.clone()
