"""Splits a function so that dynamo can compile the statements inside its loops and blocks.

Dynamo gives up on a whole function that has a graph break, as every assertion is, inside a loop or
most `with` blocks. So the control flow stays where it is, and each run of plain statements moves
into a nested function, which dynamo takes up by itself:

    for n in sizes:                     for n in sizes:
        y = torch.ones(n).cumsum(0)         def part():
        self.assertEqual(y, n)                  nonlocal y
                                                y = torch.ones(n).cumsum(0)
                                            part()
                                            self.assertEqual(y, n)
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator

from .._outcomes.tracebacks import PART
from .hoist import always_breaks, hoisted, parsed, stays

_BLOCKS = (ast.For, ast.While, ast.With, ast.Try)
_PLAIN = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Assert)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_SEE_INSIDE = frozenset({"grad", "register_hook", "retain_grad"})
_READS_ITS_FRAME = frozenset({"breakpoint", "eval", "exec", "locals"})


def split(function: ast.FunctionDef) -> None:
    """In place. Leaves alone a function that has no need of it, or whose meaning would change."""
    nodes = list(_in_scope(function.body))
    one_by_one = _looks_into_autograd(nodes)
    has_seams = any(isinstance(node, _BLOCKS) or always_breaks(node) for node in nodes)
    if not (has_seams or one_by_one) or any(map(_needs_its_frame, nodes)):
        return
    globals_, nonlocals = _declared(nodes, ast.Global), _declared(nodes, ast.Nonlocal)
    _rewrite_blocks(function, _hoisted)
    # A bare annotation makes a name local, for the parts to share, and does nothing else.
    own = _bound(function.body) - globals_ - nonlocals
    declarations = parsed("\n".join(f"{name}: 0" for name in sorted(own)), function.body[0])
    _rewrite_blocks(function, lambda block: _in_parts(block, globals_, one_by_one))
    function.body[:0] = declarations


def _looks_into_autograd(nodes: list[ast.AST]) -> bool:
    """A graph is one node to autograd: its outputs share a backward, and it has no inside."""
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = [getattr(func, "attr", None) or getattr(func, "id", None) for func in calls]
    return names.count("backward") > 1 or not _SEE_INSIDE.isdisjoint(names)


def _rewrite_blocks(node: ast.AST, rewrite: Callable[[list[ast.stmt]], list[ast.stmt]]) -> None:
    """Those of `node`, and of the statements in them that will not be moved whole."""
    for name in ("body", "orelse", "finalbody"):
        if block := getattr(node, name, None):
            staying = [s for s in block if not (_is_plain(s) or isinstance(s, _SCOPES))]
            setattr(node, name, rewrite(block))
            for statement in staying:
                _rewrite_blocks(statement, rewrite)
    for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        _rewrite_blocks(clause, rewrite)


def _hoisted(block: list[ast.stmt]) -> list[ast.stmt]:
    return [new for old in block for new in ([old] if _is_plain(old) else hoisted(old))]


def _in_parts(block: list[ast.stmt], globals_: set[str], one_by_one: bool) -> list[ast.stmt]:
    result = []
    for is_plain, group in itertools.groupby(block, _is_plain):
        statements = list(group)
        if not is_plain:
            result += statements
            continue
        for run in [[each] for each in statements] if one_by_one else [statements]:
            result += _as_part(run, globals_)
    return result


def _as_part(statements: list[ast.stmt], globals_: set[str]) -> list[ast.stmt]:
    shared = [
        f"{'global' if name in globals_ else 'nonlocal'} {name}"
        for name in sorted(_bound(statements))
    ]
    definition, call = parsed(
        f"def {PART}(): {'; '.join(shared) or 'pass'}\n{PART}()", statements[0]
    )
    assert isinstance(definition, ast.FunctionDef)
    definition.body += map(_WithoutAnnotations().visit, statements)
    return [definition, call]


def _is_plain(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        movable = all(map(_is_plain, statement.body + statement.orelse))
    else:
        movable = isinstance(statement, _PLAIN) and not stays(statement)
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


class _WithoutAnnotations(ast.NodeTransformer):
    """A name that is `nonlocal` cannot have one."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        return ast.copy_location(plain, node)
