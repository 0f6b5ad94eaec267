"""The pieces of text that all snapshots share."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

WIDTH = 80

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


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
