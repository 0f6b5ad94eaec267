"""Turns numpy arrays and Python numbers into tensors, wherever that loses nothing."""

from __future__ import annotations

import sys
from typing import Any

import torch


def array_types() -> tuple[type, ...]:
    """Returns the classes of tensors and arrays. No array exists before numpy is imported."""
    numpy = sys.modules.get("numpy")
    return (torch.Tensor,) if numpy is None else (torch.Tensor, numpy.ndarray)


def python_scalar(value: Any) -> Any:
    """Turns a numpy scalar into Python's own number, and returns any other value as it is."""
    numpy = sys.modules.get("numpy")
    return value.item() if numpy is not None and isinstance(value, numpy.generic) else value


def from_array(array: Any) -> torch.Tensor | None:
    """Returns the array as a tensor, which shares the array's memory where torch can do that.

    The result is `None` for what torch has no dtype for: text, objects, dates and masked entries.
    """
    if isinstance(array, torch.Tensor):
        return array
    if hasattr(array, "mask"):
        return None
    try:
        is_regular = all(step >= 0 and step % (array.itemsize or 1) == 0 for step in array.strides)
        if is_regular and array.dtype.isnative and array.flags.writeable and array.flags.aligned:
            return torch.from_numpy(array)
        native = array.dtype.newbyteorder("=")
        return torch.from_numpy(sys.modules["numpy"].array(array, dtype=native, order="C"))
    except TypeError:
        return None


def from_python(data: Any) -> torch.Tensor | None:
    """Converts a number, or regular lists of numbers that one dtype holds. The rest is `None`."""
    leaves, firsts = [data], set()
    while leaves and all(type(leaf) in (list, tuple) for leaf in leaves):
        if len(set(map(len, leaves))) > 1 or id(leaves[0]) in firsts:  # A list may hold itself.
            return None
        firsts.add(id(leaves[0]))
        leaves = [item for leaf in leaves for item in leaf]
    kinds = set(map(type, leaves))
    if kinds <= {bool, int}:
        dtype, limit = torch.bool if kinds == {bool} else torch.int64, 2**63
    elif kinds <= {bool, int, float, complex}:
        dtype, limit = torch.complex128 if complex in kinds else torch.float64, 2**53
    else:
        return None
    if int in kinds and any(type(leaf) is int and abs(leaf) >= limit for leaf in leaves):
        return None
    return torch.tensor(data, dtype=dtype, device="cpu")
