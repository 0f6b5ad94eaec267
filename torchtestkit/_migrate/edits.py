"""The smallest edits that move some imports, and the dotted names that rely on them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from .names import NEW, OLD
from .text import Edit, Text
from .usage import Import, Usage

_GAP = r"(?:\s|\\)*"
_OLD = re.compile(rf"{_GAP}\.{_GAP}".join(OLD.split(".")) + r"\b")
_COMMA = re.compile(r"((?:\s|\\|#[^\r\n]*)*?),[ \t]*")
_WIDTH = 88


def to_move(text: Text, usage: Usage, moving: Sequence[Import]) -> Iterator[Edit]:
    for statement in dict.fromkeys(each.statement for each in moving):
        aliases = [each.alias for each in moving if each.statement is statement]
        if isinstance(statement, ast.Import):
            yield from (_renamed(text, alias) for alias in aliases)
        else:
            yield _renamed(text, statement)
            yield from _split(text, statement, [a for a in statement.names if a not in aliases])
    dotted = [each for each in moving if each.is_dotted]
    renamed = {chain for each in dotted for chain, _ in usage.uses_of(each)}
    yield from (_renamed(text, chain.node) for chain in renamed)

    # `import torch.testing...` also bound `torch`, which the file may count on.
    if any(chain.parts[0] == "torch" and chain not in renamed for chain in usage.chains):
        others = [e for e in usage.imports if e.bound == "torch" and e not in dotted]
        lines = [e.alias.lineno for e in others if e.statement in usage.tree.body]
        for each in dotted:
            if not any(line <= each.alias.lineno for line in lines):
                start = text.span(each.alias)[0]
                yield Edit(start, start, "torch, ")
                lines += [each.alias.lineno] if each.statement in usage.tree.body else []


def _renamed(text: Text, node: ast.stmt | ast.expr | ast.alias) -> Edit:
    if (found := _OLD.search(text.source, *text.span(node))) is None:
        raise ValueError(f"line {node.lineno}: write {OLD} there in one piece")
    return Edit(*found.span(), NEW)


def _split(text: Text, statement: ast.ImportFrom, staying: Sequence[ast.alias]) -> Iterator[Edit]:
    """Takes the names that stay out of a statement, and gives them one of their own before it."""
    if not staying:
        return
    start, newline = text.span(statement)[0], text.newline(statement)
    indent = text.source[text.line_around(statement)[0] : start]
    head, names = f"from {statement.module} import ", [ast.unparse(alias) for alias in staying]
    if indent.strip() or text.source[: start - len(indent)].rstrip("\r\n").endswith("\\"):
        yield Edit(start, start, f"{head}{', '.join(names)}; ")  # As in `if x: from ...`.
    else:
        listed = ", ".join(names)
        if len(indent + head + listed) > _WIDTH:
            rows = "".join(f"{indent}    {name},{newline}" for name in names)
            listed = f"({newline}{rows}{indent})"
        yield Edit(start, start, f"{head}{listed}{newline}{indent}")
    yield from _removals(text, statement, staying)


def _removals(text: Text, statement: ast.ImportFrom, gone: Sequence[ast.alias]) -> Iterator[Edit]:
    """Of the names, their commas and the lines that they leave empty. Never of a comment."""
    source, end = text.source, text.span(statement)[1]
    doomed: set[int] = set()
    last_kept = [alias for alias in statement.names if alias not in gone][-1]
    ends_bare = _COMMA.match(source, text.span(statement.names[-1])[1], end) is None
    for alias in statement.names:
        first, last = text.span(alias)
        if alias in gone:
            doomed.update(range(first, last))
        comma = _COMMA.match(source, last, end)
        if comma and (alias in gone or (alias is last_kept and ends_bare)):
            is_before_comment = source.startswith("#", comma.end()) and alias not in gone
            doomed.update(
                range(comma.end(1), comma.end(1) + 1 if is_before_comment else comma.end())
            )
    for alias in gone:
        line = range(*text.line_around(alias))
        is_inside = line.stop <= end
        if is_inside and not "".join(source[n] for n in line if n not in doomed).strip(" \t\r\n\\"):
            doomed.update(line)
    if source[end - 1] != ")" and statement.names[-1] in gone:
        doomed.update(range(text.span(last_kept)[1], end))  # With any backslash that led there.
    yield from (Edit(n, n + 1, "") for n in doomed)
