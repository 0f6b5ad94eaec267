"""Takes the computation out of a statement that has to stay uncompiled, ahead of `split`.

for y in model(x):      becomes      _ttk_values = [model(x)]
                                     for y in _ttk_values.pop(0):
"""

from __future__ import annotations

import ast
import re
from typing import Any

ASSERTION = re.compile(r"assert[A-Z]\w*|assert_(all)?close")

_VALUES = "_ttk_values"
_SLOTS = {ast.For: "iter", ast.Return: "value", ast.If: "test"}


def always_breaks(statement: ast.AST) -> bool:
    """At a graph break dynamo starts over, and traces all that came before it a second time."""
    name = _called(statement)
    return name == "backward" or ASSERTION.fullmatch(name) is not None


def stays(statement: ast.stmt) -> bool:
    # Dynamo guards on a list's length, so a loop would recompile at each `losses.append(x)`.
    return always_breaks(statement) or _called(statement) == "append"


def hoisted(statement: ast.stmt) -> list[ast.stmt]:
    """Through a list, so that no variable keeps the values alive."""
    places = _places(statement)
    values = [getattr(holder, slot) for holder, slot in places]
    if not any(_may_compute(node, statement) for value in values for node in ast.walk(value)):
        return [statement]
    assignment: Any = parsed(f"{_VALUES} = []", statement)[0]
    assignment.value.elts = values
    for holder, slot in places:
        taken: Any = parsed(f"{_VALUES}.pop(0)", statement)[0]
        setattr(holder, slot, taken.value)
    return [assignment, statement]


def _places(statement: Any) -> list[tuple[object, str]]:
    """Where its values are held, in the order in which Python evaluates them."""
    if not stays(statement):
        slot = _SLOTS.get(type(statement), "")
        return [(statement, slot)] if getattr(statement, slot, None) else []
    call = statement.value
    # As starred tuples, the arguments have a holder each, like the keywords.
    call.args = [each if isinstance(each, ast.Starred) else _starred(each) for each in call.args]
    is_of_a_tensor = _called(statement) == "backward" and isinstance(call.func, ast.Attribute)
    receiver = [(call.func, "value")] if is_of_a_tensor else []
    return [*receiver, *((each, "value") for each in (*call.args, *call.keywords))]


def _starred(value: ast.expr) -> ast.expr:
    listed = ast.copy_location(ast.Tuple([value], ast.Load()), value)
    return ast.copy_location(ast.Starred(listed, ast.Load()), value)


def _called(statement: ast.AST) -> str:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, name) | ast.Name(name))):
            is_super = any(getattr(node, "id", "") == "super" for node in ast.walk(statement))
            return "" if is_super else name
    return ""


def _may_compute(node: ast.AST, statement: ast.stmt) -> bool:
    if stays(statement):
        return isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Subscript | ast.Compare)
    # In a header, a plain call is more likely `range` or a generator than an operator.
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return is_method or isinstance(node, ast.BinOp)


def parsed(source: str, beside: ast.AST) -> list[ast.stmt]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, beside)
    return tree.body
