"""Works out the smallest edits that move some imports, and the dotted names that rely on them."""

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
_TOOLS = "noqa|@manual|fmt: ?skip|(?:type|pragma|[iu]sort|pylint|pyright|pyrefly|ty):|pyre-"
# A quote before the comment starts a string in a later statement, which may hold anything.
_PRAGMA = re.compile(rf"""(?i)[^#'"\r\n]*(?:#[^\r\n]*?)??(#[ \t]*(?:{_TOOLS})[^\r\n]*)""")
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
    renamed = {chain for each in dotted for chain, _ in usage.uses_of(each.spelling)}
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
    """Moves the names that stay out of `statement`, into a new statement just before it."""
    if not staying:
        return
    (start, end), newline = text.span(statement), text.newline(statement)
    before = text.source[text.line_around(statement)[0] : start]
    is_inline = before.strip() or text.source[: start - len(before)].rstrip("\r\n").endswith("\\")
    indent = "" if is_inline else before  # An inline import is one such as `if x: from ...`.
    head, names = f"from {statement.module} import ", [ast.unparse(alias) for alias in staying]
    closes_apart = statement.end_lineno != statement.names[-1].lineno
    shared = _pragma(text, start) or (_pragma(text, end) if closes_apart else "")
    own = [_pragma(text, text.span(a)[0]) if a.lineno > statement.lineno else "" for a in staying]
    listed = ", ".join(names)
    if any(own) or (not is_inline and len(indent + head + listed) > _WIDTH):
        rows = (f"{indent}    {n},{pragma}{newline}" for n, pragma in zip(names, own, strict=True))
        listed = f"({shared}{newline}{''.join(rows)}{indent})"
    elif not is_inline:
        listed += shared
    yield Edit(start, start, head + listed + ("; " if is_inline else newline + indent))
    yield from _removals(text, statement, staying)


def _pragma(text: Text, position: int) -> str:
    """Returns the linter comment that ends the line at `position`, ready to end another line."""
    found = _PRAGMA.match(text.source, position)
    return f"  {found[1].rstrip()}" if found else ""


def _removals(text: Text, statement: ast.ImportFrom, gone: Sequence[ast.alias]) -> Iterator[Edit]:
    """Yields edits that remove the `gone` names and their commas from `statement`.

    A line goes too if nothing is left on it but a linter comment that moved with its name.
    """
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
        left = "".join(source[n] for n in line if n not in doomed).strip(" \t\r\n\\")
        if is_inside and left in ("", _pragma(text, line.start).strip()):
            doomed.update(line)
    if source[end - 1] != ")" and statement.names[-1] in gone:
        # This includes any backslash before the removed names.
        doomed.update(range(text.span(last_kept)[1], end))
    yield from (Edit(n, n + 1, "") for n in doomed)
