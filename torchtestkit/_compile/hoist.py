"""Takes the computation out of a statement that has to stay uncompiled, ahead of `split`.

for y in model(x):      becomes      _ttk_value = [model(x)]
                                     for y in _ttk_value.pop():
"""

from __future__ import annotations

import ast
from typing import Any

_VALUE = "_ttk_value"
_SLOTS = {ast.For: "iter", ast.Return: "value", ast.If: "test"}


def is_bookkeeping(statement: ast.stmt) -> bool:
    """Dynamo guards on a list's length, so a loop would recompile at each `losses.append(x)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "append"), [argument], [])):
            return not isinstance(argument, ast.Starred)
    return False


def hoisted(statement: ast.stmt) -> list[ast.stmt]:
    """In a list, so that the variable does not keep the value alive."""
    node: Any = statement
    slot = _SLOTS.get(type(statement), "")
    value = node.value.args[0] if is_bookkeeping(statement) else getattr(node, slot, None)
    if value is None or not any(map(_may_compute, ast.walk(value))):
        return [statement]
    added: Any = parsed(f"{_VALUE} = []\n{_VALUE}.pop()", value)
    added[0].value.elts.append(value)
    if slot:
        setattr(node, slot, added[1].value)
    else:
        node.value.args[0] = added[1].value
    return [added[0], statement]


def _may_compute(node: ast.AST) -> bool:
    """A plain function that is called gets compiled by itself. A method or an operator does not."""
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return is_method or isinstance(node, ast.BinOp)


def parsed(source: str, beside: ast.AST) -> list[ast.stmt]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, beside)
    return tree.body
