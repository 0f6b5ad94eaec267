"""Finds and replaces the string literals of a Python file, and leaves every other byte alone."""

from __future__ import annotations

import ast
import functools
import hashlib
import io
import itertools
import re
import tokenize
from collections.abc import Mapping

# `splitlines` would also split at characters that end no line in Python.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@functools.lru_cache(maxsize=8)
def parsed(data: bytes) -> Source:
    return Source(data)


class Source:
    """Numbers a file's string literals, since a number survives an edit that would move a line."""

    def __init__(self, data: bytes) -> None:
        self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self._text = data.decode(self._encoding)
        self._lines: list[str] = _LINE.findall(self._text)
        self._nodes = list(ast.walk(ast.parse(self._text)))
        self._literals = [
            node
            for node in self._nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        outline = [(type(node).__name__, getattr(node, "name", None)) for node in self._nodes]
        self.shape = hashlib.sha256(repr(outline).encode()).hexdigest()
        """This hash changes whenever the numbers of the literals may have changed."""

    def value(self, literal: int) -> object:
        return self._literals[literal].value

    def find(self, line: int, value: str) -> int | None:
        """Returns the number of the one argument at `line` that equals `value`, or else `None`."""
        calls = [
            node
            for node in self._nodes
            if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0)
        ]
        named = [call for call in calls if "expect" in _name(call).lower()]
        inner = {id(node) for call in calls for node in ast.walk(call) if node is not call}
        found = [
            node
            for call in named or [call for call in calls if id(call) not in inner]
            for node in (*call.args, *(keyword.value for keyword in call.keywords))
            if isinstance(node, ast.Constant) and node.value == value
        ]
        # A helper's other arguments may be strings too. By custom, expectations have triple quotes.
        likeliest = list(filter(self._is_triple, found)) or (found if named else [])
        return self._literals.index(likeliest[0]) if len(likeliest) == 1 else None

    def with_literals(self, values: Mapping[int, str]) -> bytes:
        text, newline = self._text, "\r\n" if self._lines[0].endswith("\r\n") else "\n"
        spans = {self._span(self._literals[number]): value for number, value in values.items()}
        for (start, end), value in sorted(spans.items(), reverse=True):
            quote = "'" if text.endswith("'''", start, end) else '"'
            text = text[:start] + _spelt(value, quote).replace("\n", newline) + text[end:]
        data = text.encode(self._encoding, "backslashreplace")
        edited = Source(data)
        if edited.shape != self.shape or any(edited.value(n) != v for n, v in values.items()):
            raise ValueError("the new text cannot be written as a literal there.")
        return data

    def _is_triple(self, node: ast.expr) -> bool:
        return self._text.endswith(('"""', "'''"), *self._span(node))

    def _span(self, node: ast.expr) -> tuple[int, int]:
        return (
            self._offset(node.lineno, node.col_offset),
            self._offset(node.end_lineno or 0, node.end_col_offset or 0),
        )

    def _offset(self, line: int, column: int) -> int:
        """Converts a position from `ast`, which counts columns in UTF-8 bytes, to a text index."""
        before = sum(map(len, itertools.islice(self._lines, line - 1)))
        return before + len(self._lines[line - 1].encode()[:column].decode())


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _spelt(value: str, quote: str) -> str:
    body = "".join(
        c if c == "\n" or (c.isprintable() and c != "\\") else repr(c)[1:-1] for c in value
    )
    body = re.sub(rf"{quote}(?={quote}{quote}|{quote}?\Z)", rf"\\{quote}", body)
    opening = "\\\n" if "\n" in value else ""
    return quote * 3 + opening + body + quote * 3
