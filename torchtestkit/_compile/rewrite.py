"""Rewrites the functions of a file so that each call and operator first asks what to do.

    f(x, y=1)    becomes    ask.call(flags, f, x, y=1)()
    a + b        becomes    ask.operate(flags, "add", a, b)()
    a[i] = b     becomes    ask.target(a)[i] = b

No statement moves, and each operand is evaluated once and in Python's order. The answer is a
callable that the function then calls itself, so `locals()`, `breakpoint()` and a warning's
`stacklevel` see the frame that they would have seen. `dispatch.py` has the object that answers.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from . import operations

ASK = "\0torchtestkit"
"""A constant that stands for the object to ask, until the code is compiled and it is swapped in."""

OPERAND = 1
"""A flag: the result goes straight into another operation on its line, so the two may be fused."""
CHECKING = 2
"""A flag: the operation is inside an `assert` statement, `assertTrue` or `assertFalse`."""

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow",
    ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_SHAPES_A_LITERAL = ("reshape", "view", "fill_", "zero_")
_UNWATCHED = (ast.Await, ast.Yield, ast.YieldFrom, ast.Starred, ast.comprehension)


def lines_of_asserts(tree: ast.Module) -> set[int]:
    """Returns the lines of the `assert` statements, which pytest's own rewrite takes away."""
    return {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Assert)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }


def rewrite(tree: ast.Module, asserting_lines: Collection[int]) -> None:
    """Rewrites the body of every function and lambda in `tree`, in place."""
    rewriter = _Rewriter(asserting_lines)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    for node in functions:
        if isinstance(node, ast.FunctionDef):
            node.body = [rewriter.visit(statement) for statement in node.body]
        else:
            node.body = rewriter.visit(node.body)
        ast.fix_missing_locations(node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, asserting_lines: Collection[int]) -> None:
        self._asserting_lines = asserting_lines
        self._checking: set[ast.AST] = set()
        self._operands: set[ast.AST] = set()

    def _leave(self, node: ast.AST) -> ast.AST:
        return node

    # A function inside this one gets its own turn. A pattern must stay a literal.
    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _leave
    visit_MatchValue = visit_MatchMapping = _leave

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = _name_of(node.func)
        if name == "super" or _is_pytests(node.func) or _is_literal(node):
            return self.generic_visit(node)
        if name in ("assertTrue", "assertFalse"):
            self._checking.update(ast.walk(node))
        if isinstance(node.func, ast.Attribute) and node.func.end_lineno != node.lineno:
            # Python reports a method call on the line of the method's name.
            node.lineno, node.col_offset = node.func.end_lineno or node.lineno, 0
        self._mark_operands(node, [*node.args, *(keyword.value for keyword in node.keywords)])
        arguments = [self._callee(node), *map(self.visit, node.args)]
        return self._answer(node, "call", arguments, list(map(self.visit, node.keywords)))

    def _callee(self, call: ast.Call) -> ast.expr:
        """A method of an operation's result is asked for, as that result may not exist yet."""
        match call.func:
            case ast.Attribute(owner, name) if _asks(owner) and operations.gives_tensors(name):
                self._mark_operands(call, [owner])
                return _ask(call.func, "method", [self.visit(owner), ast.Constant(name)])
        callee: ast.expr = self.visit(call.func)
        return callee

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self._operate(node, _OPERATORS[type(node.op)], [node.left, node.right])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not _asks(node):
            return self.generic_visit(node)
        return self._operate(node, _OPERATORS[type(node.op)], [node.operand])

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not _asks(node):
            return self.generic_visit(node)
        return self._operate(node, _OPERATORS[type(node.ops[0])], [node.left, *node.comparators])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not _asks(node):
            return self.generic_visit(node)
        return self._operate(node, "attribute", [node.value, ast.Constant(node.attr)])

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _asks(node):
            return self.generic_visit(node)
        return self._operate(node, "choose", [node.test, node.body, node.orelse])

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            self._mark_operands(node, [node.value])
            container = self.visit(node.value)
            key = ast.Subscript(_member("key"), self.visit(node.slice), ast.Load())
            return self._answer(node, "operate", [ast.Constant("getitem"), container, key])
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = _ask(node, "target", [node.value])
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if isinstance(node.target, ast.Name):
            current = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
            name = "i" + _OPERATORS[type(node.op)].rstrip("_")
            value = self._operate(node, name, [current, node.value])
            return ast.copy_location(ast.Assign([node.target], value), node)
        self.generic_visit(node.target)
        node.target.value = _ask(node, "updated", [node.target.value])
        node.value = self.visit(node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is not None:
            node.target, node.value = self.visit(node.target), self.visit(node.value)
        return node

    def _operate(self, node: ast.expr | ast.stmt, name: str, operands: list[ast.expr]) -> ast.expr:
        self._mark_operands(node, operands)
        return self._answer(node, "operate", [ast.Constant(name), *map(self.visit, operands)])

    def _mark_operands(self, node: ast.expr | ast.stmt, operands: list[ast.expr]) -> None:
        """Notes the operands whose computation can wait until `node` is computed."""
        candidates = [
            operand
            for operand in filter(_asks, operands)
            if operand.lineno == operand.end_lineno == node.lineno
        ]
        if candidates and not any(map(_is_unwatched, ast.walk(node))):
            self._operands.update(candidates)

    def _answer(
        self,
        node: ast.expr | ast.stmt,
        question: str,
        arguments: list[ast.expr],
        keywords: Sequence[ast.keyword] = (),
    ) -> ast.expr:
        is_checking = node in self._checking or node.lineno in self._asserting_lines
        flags = OPERAND * (node in self._operands) | CHECKING * is_checking
        asked = _ask(node, question, [ast.Constant(flags), *arguments], keywords)
        return ast.copy_location(ast.Call(asked, [], []), node)


def _ask(
    node: ast.AST, question: str, arguments: list[ast.expr], keywords: Sequence[ast.keyword] = ()
) -> ast.expr:
    return ast.copy_location(ast.Call(_member(question), arguments, list(keywords)), node)


def _member(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(ASK), name, ast.Load())


def _asks(node: ast.expr) -> bool:
    """Whether `node` is an expression that the rewrite turns into a question."""
    match node:
        case ast.UnaryOp(op, operand):
            return not isinstance(op, ast.Not) and not isinstance(operand, ast.Constant)
        case ast.Compare(ops=[op]):
            return type(op) in _OPERATORS
        case ast.Attribute(attr=name, ctx=ast.Load()):
            return name in operations.TRANSPOSES
        case ast.IfExp(ast.Call(), ast.Constant(), ast.Constant()):
            return True
    return isinstance(node, ast.Call | ast.BinOp | ast.Subscript)


def _is_unwatched(node: ast.AST) -> bool:
    """Whether evaluating `node` can run code that does not ask first, such as a generator's."""
    return isinstance(node, _UNWATCHED) or (isinstance(node, ast.keyword) and node.arg is None)


def _name_of(callee: ast.expr) -> str:
    return str(getattr(callee, "attr", getattr(callee, "id", "")))


def _is_pytests(callee: ast.expr) -> bool:
    """Whether pytest's rewrite of an `assert` added this call, to explain a failure."""
    owner = getattr(callee, "value", None)
    return isinstance(owner, ast.Name) and owner.id in ("@pytest_ar", "@py_builtins")


def _is_literal(call: ast.Call) -> bool:
    """Whether `call` only finishes spelling a tensor, as `torch.arange(6).view(2, 3)` does."""
    return _name_of(call.func) in _SHAPES_A_LITERAL and _is_fresh(getattr(call.func, "value", None))


def _is_fresh(node: ast.expr | None) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name, receiver = _name_of(node.func), getattr(node.func, "value", None)
    is_copy = name in operations.COPIES and _is_fresh(receiver)
    return name in operations.FACTORIES or is_copy or _is_literal(node)
