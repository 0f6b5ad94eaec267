"""A Python file as text and tree, which an edit changes nowhere but where it says."""

from __future__ import annotations

import ast
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterable
from typing import NamedTuple

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # `splitlines` knows more than Python does.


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
            warnings.simplefilter("ignore")  # About the file's own escapes, which are not our job.
            self.tree = ast.parse(self.source)
        self._lines: list[str] = _LINE.findall(self.source)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]

    def span(self, node: ast.stmt | ast.expr | ast.alias) -> tuple[int, int]:
        return (
            self._offset(node.lineno, node.col_offset),
            self._offset(node.end_lineno or 0, node.end_col_offset or 0),
        )

    def line_around(self, node: ast.stmt | ast.alias) -> tuple[int, int]:
        """Where the line on which `node` starts begins, and where the next one does."""
        return self._starts[node.lineno - 1], self._starts[node.lineno]

    def newline(self, node: ast.stmt) -> str:
        """As that statement's line ends or, at the end of the file, the one before."""
        for line in reversed(self._lines[: node.lineno]):
            if ending := line[len(line.rstrip("\r\n")) :]:
                return ending
        return "\n"

    def edited(self, edits: Iterable[Edit]) -> bytes:
        if self.source.encode(self._encoding) != self.data:
            raise ValueError(f"its other bytes would not survive being written as {self._encoding}")
        source = self.source
        for start, end, new in sorted(edits, reverse=True):
            source = source[:start] + new + source[end:]
        return Text(source.encode(self._encoding)).data  # Parsed, so never written if broken.

    def _offset(self, line: int, column: int) -> int:
        """`ast` counts columns in bytes of UTF-8."""
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())
