"""Works out the smallest edits that move some imports, and the dotted names that rely on them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from ..._base.compat_names import COMPILERS, NEW, OLD
from .text import Edit, Text
from .usage import Import, Usage

_GAP = r"(?:\s|\\)*"
_DOT = rf"{_GAP}\.{_GAP}"
_OLD = re.compile(rf"torch{_DOT}(?:testing{_DOT}_internal|_({'|'.join(COMPILERS)}))\b")
_COMMA = re.compile(r"((?:\s|\\|#[^\r\n]*)*?),[ \t]*")
_TOOLS = "noqa|@manual|fmt: ?skip|(?:type|pragma|[iu]sort|pylint|pyright|pyrefly|ty):|pyre-"
# A quote before the comment starts a string in a later statement, which may hold anything.
_PRAGMA = re.compile(rf"""(?i)[^#'"\r\n]*(?:#[^\r\n]*?)??(#[ \t]*(?:{_TOOLS})[^\r\n]*)""")
_WIDTH = 88


def to_move(
    text: Text, usage: Usage, moving: Sequence[Import], dotted: Sequence[ast.expr]
) -> Iterator[Edit]:
    """Moves the `moving` imports, and the full names that the `dotted` expressions spell."""
    for statement in dict.fromkeys(each.statement for each in moving):
        aliases = [each.alias for each in moving if each.statement is statement]
        if isinstance(statement, ast.Import):
            yield from (_renamed(text, alias) for alias in aliases)
        else:
            yield _renamed(text, statement)
            yield from _split(text, statement, [a for a in statement.names if a not in aliases])
    yield from (_renamed(text, node) for node in dotted)

    # `import torch.testing...` also bound `torch`, which the file may count on.
    renamed = {outer for node in dotted for outer in usage.around(node)}
    if any(chain.node not in renamed for chain, _ in usage.uses_of("torch")):
        gone = [each for each in moving if each.is_dotted]
        others = [e for e in usage.imports if e.bound == "torch" and e not in gone]
        lines = [e.alias.lineno for e in others if e.statement in usage.tree.body]
        for each in gone:
            if not any(line <= each.alias.lineno for line in lines):
                start = text.span(each.alias)[0]
                yield Edit(start, start, "torch, ")
                lines += [each.alias.lineno] if each.statement in usage.tree.body else []


def to_rebase(text: Text, node: ast.expr) -> list[Edit]:
    start, end = text.span(node)
    return [Edit(start, start, "rebased("), Edit(end, end, ")")]


def to_insert(text: Text, statement: ast.stmt, lines: Sequence[str]) -> Edit:
    """Puts `lines` before a statement at the top level of the file."""
    first = next(iter(getattr(statement, "decorator_list", ())), statement)
    is_inline = statement.col_offset > 0  # It follows a semicolon.
    start = text.span(statement)[0] if is_inline else text.line_around(first)[0]
    ending = "; " if is_inline else text.newline(statement)
    return Edit(start, start, "".join(line + ending for line in lines))


def _renamed(text: Text, node: ast.stmt | ast.expr | ast.alias) -> Edit:
    if (found := _OLD.search(text.source, *text.span(node))) is None:
        raise ValueError(f"line {node.lineno}: write {OLD} there in one piece")
    return Edit(*found.span(), f"{NEW}.{found[1]}" if found[1] else NEW)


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
