"""The pieces of text that all snapshots share."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

import torch

WIDTH = 80

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def outline(tensor: torch.Tensor) -> str:
    """Returns a text such as `float32[2, 3]`. It has no strides, since kernels choose their own."""
    if torch.nn.parameter.is_lazy(tensor):
        return "uninitialized"
    sides = ["nested"] if tensor.is_nested else map(str, tensor.shape)
    layout = "" if tensor.layout == torch.strided else f" {short_name(tensor.layout)}"
    return f"{short_name(tensor.dtype)}[{', '.join(sides)}]{layout}"


def short_name(value: torch.dtype | torch.layout) -> str:
    return str(value).removeprefix("torch.")


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def indented(text: str) -> str:
    return textwrap.indent(text, "  ")


def bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    """Puts the items on one line if they fit, and else each on its own, which suits a diff."""
    line = f"{opening}{', '.join(items)}{closing}"
    if not items or (len(line) <= WIDTH and "\n" not in line):
        return line
    return "\n".join([opening, *(indented(f"{item},") for item in items), closing])
