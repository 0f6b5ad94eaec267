"""Holds a report as sections of plain text, and renders that text so it never acts as markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Section:
    title: str
    """The title is not escaped, so it holds only the kit's words. Users' text goes in `blocks`."""
    blocks: Sequence[str] = ()


def printable(text: str) -> str:
    """Escapes the characters that a terminal would obey, or that XML and UTF-8 cannot hold."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def listed(title: str, lines: Iterable[str], most: int) -> Iterator[Section]:
    """Yields a section with the first `most` lines, or nothing if there are no lines."""
    lines = list(lines)
    if lines:
        more = [f"and {len(lines) - most:,} more"] if lines[most:] else []
        yield Section(f"{title} ({len(lines):,})", ["\n".join([*lines[:most], *more])])


def as_text(sections: Iterable[Section]) -> str:
    parts = []
    for section in sections:
        blocks = ("  " + printable(block).replace("\n", "\n  ") for block in section.blocks)
        parts.append("\n".join([section.title, "\n\n".join(blocks)]).rstrip())
    return "\n\n".join(parts) + "\n"


def as_markdown(sections: Iterable[Section]) -> str:
    parts: list[str] = []
    for section in sections:
        parts.append(f"{'###' if parts else '##'} {section.title}")
        for block in map(printable, section.blocks):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block))])
            parts.append(f"{fence}text\n{block}\n{fence}")
    return "\n\n".join(parts) + "\n"
