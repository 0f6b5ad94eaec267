"""Holds a Python file as text and as a tree, and applies edits that change no other byte."""

from __future__ import annotations

import ast
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterable
from typing import NamedTuple

# `splitlines` would also split at characters that end no line in Python.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Edit(NamedTuple):
    start: int
    end: int
    new: str


class Text:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.source = data.decode(self._encoding)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Invalid escapes in the file are not our concern.
            self.tree = ast.parse(self.source)
        self._lines: list[str] = _LINE.findall(self.source)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]

    def span(self, node: ast.stmt | ast.expr | ast.alias) -> tuple[int, int]:
        return (
            self._offset(node.lineno, node.col_offset),
            self._offset(node.end_lineno or 0, node.end_col_offset or 0),
        )

    def line_around(self, node: ast.stmt | ast.expr | ast.alias) -> tuple[int, int]:
        """Returns the offsets at which the first line of `node` and the next line begin."""
        return self._starts[node.lineno - 1], self._starts[node.lineno]

    def newline(self, node: ast.stmt) -> str:
        """Returns the ending of the statement's line or, if it has none, of the line before."""
        for line in reversed(self._lines[: node.lineno]):
            if ending := line[len(line.rstrip("\r\n")) :]:
                return ending
        return "\n"

    def edited(self, edits: Iterable[Edit]) -> bytes:
        if self.source.encode(self._encoding) != self.data:
            raise ValueError(f"its other bytes would not survive being written as {self._encoding}")
        source = self.source
        # Insertions at one place come out in the order in which they were given.
        for start, end, new in sorted(edits, key=lambda edit: edit[:2])[::-1]:
            source = source[:start] + new + source[end:]
        # The result is parsed, so that a broken file is never written.
        return Text(source.encode(self._encoding)).data

    def _offset(self, line: int, column: int) -> int:
        """Converts a position from `ast`, which counts columns in UTF-8 bytes, to a text index."""
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())
