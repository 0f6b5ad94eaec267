"""Splits a function so that dynamo can compile the statements inside its loops and blocks.

Dynamo gives up on a whole function that has a graph break, as every assertion is, inside a loop or
most `with` blocks. So the control flow stays where it is, and each run of plain statements moves
into a nested function, which dynamo takes up by itself:

    for n in sizes:                     for n in sizes:
        y = torch.ones(n).cumsum(0)         def part():
        self.assertEqual(y[-1], n)              nonlocal y
                                                y = torch.ones(n).cumsum(0)
                                                self.assertEqual(y[-1], n)
                                            part()
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator

from .._report.tracebacks import PART

_BLOCKS = (ast.For, ast.While, ast.With, ast.Try)
_PLAIN = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Assert, ast.Delete)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_READS_ITS_FRAME = frozenset({"breakpoint", "eval", "exec", "locals"})


def split(function: ast.FunctionDef) -> None:
    """In place. Leaves alone a function that has no such block, or whose meaning would change."""
    nodes = list(_in_scope(function.body))
    if not any(isinstance(node, _BLOCKS) for node in nodes) or any(map(_needs_its_frame, nodes)):
        return
    globals_, nonlocals = _declared(nodes, ast.Global), _declared(nodes, ast.Nonlocal)
    # A bare annotation makes a name local, for the parts to share, and does nothing else.
    own = _bound(function.body) - globals_ - nonlocals
    declarations = _parsed("\n".join(f"{name}: 0" for name in sorted(own)), function.body[0])
    function.body = [*declarations, *_split_block(function.body, globals_)]


def _split_block(block: list[ast.stmt], globals_: set[str]) -> list[ast.stmt]:
    result = []
    for is_plain, group in itertools.groupby(block, _is_plain):
        statements = list(group)
        if is_plain:
            result += _as_part(statements, globals_)
        else:
            for statement in statements:
                _split_inside(statement, globals_)
            result += statements
    return result


def _split_inside(node: ast.AST, globals_: set[str]) -> None:
    if isinstance(node, _SCOPES):
        return
    for name in ("body", "orelse", "finalbody"):
        if block := getattr(node, name, None):
            setattr(node, name, _split_block(block, globals_))
    for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        _split_inside(clause, globals_)


def _as_part(statements: list[ast.stmt], globals_: set[str]) -> list[ast.stmt]:
    shared = [
        f"{'global' if name in globals_ else 'nonlocal'} {name}"
        for name in sorted(_bound(statements))
    ]
    definition, call = _parsed(
        f"def {PART}(): {'; '.join(shared) or 'pass'}\n{PART}()", statements[0]
    )
    assert isinstance(definition, ast.FunctionDef)
    definition.body += map(_WithoutAnnotations().visit, statements)
    return [definition, call]


def _is_plain(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        movable = all(map(_is_plain, statement.body + statement.orelse))
    else:
        movable = isinstance(statement, _PLAIN)
    # `super()` finds `self` among its own function's arguments.
    return movable and not any(_is_call_to({"super"}, node) for node in _in_scope([statement]))


def _needs_its_frame(node: ast.AST) -> bool:
    if _is_call_to({"vars", "dir"}, node):
        return not node.args  # type: ignore[attr-defined]
    return isinstance(node, ast.Yield | ast.YieldFrom) or _is_call_to(_READS_ITS_FRAME, node)


def _is_call_to(names: Iterable[str], node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node at or below `nodes`, but for what belongs to a scope of its own."""
    for node in nodes:
        yield node
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.comprehension):
            children.remove(node.target)
        elif isinstance(node, _SCOPES):
            body = node.body if isinstance(node.body, list) else [node.body]
            children = [child for child in children if child not in body]
        yield from _in_scope(children)


def _bound(statements: list[ast.stmt]) -> set[str]:
    return {
        node.id
        for node in _in_scope(statements)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }


def _declared(nodes: list[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


def _parsed(source: str, beside: ast.stmt) -> list[ast.stmt]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, beside)
    return tree.body


class _WithoutAnnotations(ast.NodeTransformer):
    """A name that is `nonlocal` cannot have one."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        return ast.copy_location(plain, node)
