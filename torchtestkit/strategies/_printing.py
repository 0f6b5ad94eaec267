"""Prints a drawn tensor as code that rebuilds it, since `repr` rounds values and hides strides."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch


def print_as_code(tensor: torch.Tensor) -> torch.Tensor:
    """Tells hypothesis how to print this one tensor, for the length of this one example.

    No public API can do this: `builds` prints its call only where that is shorter than the `repr`,
    and a subclass or an attribute would reach the code under test. If the private API changes,
    hypothesis falls back on `repr`.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from hypothesis.control import current_build_context
        from hypothesis.vendor.pretty import IDKey

        current_build_context().known_object_printers[IDKey(tensor)].append(_print)
    return tensor


def _print(tensor: torch.Tensor, printer: Any, cycle: bool) -> None:
    printer.text(as_code(tensor))


def as_code(tensor: torch.Tensor) -> str:
    """Returns code for the tensor as it is now, since a user's strategy may have changed it."""
    shape, strides, offset = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    if not offset and strides == torch.empty(shape, device="meta").stride():
        code = _dense(tensor.detach())
    else:
        # The gaps are printed too, because a faulty kernel reads them.
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        storage = _dense(tensor.detach().as_strided((size,), (1,), 0))
        code = f"{storage}.as_strided({shape}, {strides}{f', {offset}' if offset else ''})"
    return code + (".requires_grad_()" if tensor.requires_grad else "")


def _dense(tensor: torch.Tensor) -> str:
    options = f"dtype={tensor.dtype}" + ("" if tensor.is_cpu else f', device="{tensor.device}"')
    if tensor.is_meta or not tensor.numel():
        return f"torch.empty({tuple(tensor.shape)}, {options})"
    return f"torch.tensor({_literal(tensor.tolist(), tensor.dtype)}, {options})"


def _literal(value: Any, dtype: torch.dtype) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_literal(item, dtype) for item in value)}]"
    if isinstance(value, complex):
        part = dtype.to_real()
        return f"complex({_literal(value.real, part)}, {_literal(value.imag, part)})"
    if not isinstance(value, float):
        return repr(value)
    if not math.isfinite(value):
        return "-torch.inf" if value < 0 else f"torch.{value}"
    # Use the fewest digits that round to the same value: 0.1, and not 0.10000000149011612.
    short = [float(f"{value:.{digits}g}") for digits in range(1, 18)]
    rounded = torch.tensor(short, dtype=dtype, device="cpu").tolist()
    return repr(value if value.is_integer() and abs(value) < 1e6 else short[rounded.index(value)])
