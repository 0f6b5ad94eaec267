"""Writes out numbers, without the digits in which devices differ."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import torch

from ..compare.options import is_inexact
from ..outlines import outline
from ..plain import dense, readings, whole
from .text import WIDTH, bracketed, indented

DIGITS = 4


def tensor_text(tensor: torch.Tensor, digits: int | None) -> str:
    """Writes out every element, since one that was left out could change unnoticed."""
    if torch.nn.parameter.is_lazy(tensor):
        return outline(tensor)
    if tensor.is_nested:
        return bracketed("nested [", [tensor_text(part, digits) for part in tensor.unbind()], "]")
    if tensor.is_meta or not tensor.numel():
        return outline(tensor) + (" meta" if tensor.is_meta else "")
    if "" not in (parts := readings(whole(tensor))):  # A subclass that shows only what it holds.
        items = [f"{step[1:]}={tensor_text(part, digits)}" for step, part in parts.items()]
        return bracketed(f"{outline(tensor)} {type(tensor).__name__}(", items, ")")
    values = dense(parts[""].cpu()).resolve_conj().resolve_neg()
    peak = 0.0
    if is_inexact(values.dtype):
        # No more digits than the dtype has.
        digits = digits or min(DIGITS, max(1, round(-math.log10(torch.finfo(values.dtype).eps))))
        peak = float(values.to(torch.complex128).abs().nan_to_num(0, 0).max())
    return f"{outline(tensor)} {_rows(values.tolist(), digits or DIGITS, min(peak, 1))}"


def _rows(data: Any, digits: int, floor: float) -> str:
    if not isinstance(data, list):
        return number_text(data, digits, floor)
    items = [_rows(item, digits, floor) for item in data]
    if isinstance(data[0], list) or len(line := ", ".join(items)) <= WIDTH:
        return bracketed("[", items, "]")
    return f"[\n{indented(textwrap.fill(line, WIDTH, break_on_hyphens=False))}\n]"


def number_text(number: complex, digits: int, floor: float = 0) -> str:
    """Rounds to `digits` significant digits of the number or of `floor`, whichever is larger.

    What should be zero is often 1e-9 on one device and -0.0 on another.
    """
    if isinstance(number, complex):
        real, imag = (number_text(part, digits, floor) for part in (number.real, number.imag))
        return f"{real}{'' if imag.startswith('-') else '+'}{imag}j"
    if not isinstance(number, float) or not math.isfinite(number):
        return repr(number)
    magnitude = int(f"{max(abs(number), floor):.{digits - 1}e}".partition("e")[2])
    try:
        return repr(round(number, digits - 1 - magnitude) + 0.0)
    except OverflowError:  # Rounded up, the largest float64 is no float.
        return f"{number:.{digits - 1}e}"
