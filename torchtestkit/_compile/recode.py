"""Gives a function the code of its `rewrite`, for as long as one call to it lasts."""

from __future__ import annotations

import ast
import functools
import inspect
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FunctionType

from .._base import pytest_asserts
from . import mocks, rewrite

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

_rewritten: set[int] = set()
"""The ids of the code objects that were made here. The cache below keeps them alive."""


def layers(function: object) -> list[FunctionType]:
    """Returns the decorators around `function` from the outside in, and then the function."""
    chain: list[object] = []
    while function is not None and not any(function is seen for seen in chain):
        chain.append(function)
        if inspect.ismethod(function):
            function = function.__func__
        else:
            attributes = getattr(function, "__dict__", {})
            under_given = getattr(attributes.get("hypothesis"), "inner_test", None)
            function = under_given or attributes.get("__wrapped__")
    return [layer for layer in chain if type(layer) is FunctionType]


@contextmanager
def asking(functions: Iterable[FunctionType], answerer: Hashable) -> Iterator[bool]:
    """Makes `functions` ask `answerer` before each call, and says whether any of them does.

    The code is swapped, and not the function, so that a decorator's reference to it still holds.
    """
    written = {function: function.__code__ for function in functions}
    try:
        for function, code in written.items():
            by_pytest = pytest_asserts.are_rewritten(function.__globals__)
            function.__code__ = _of_file(code.co_filename, by_pytest, answerer).get(code, code)
        yield any(asks(function.__code__) for function in written)
    finally:
        for function, code in written.items():
            function.__code__ = code


def asks(code: CodeType) -> bool:
    """Whether `code` is a rewrite, which dynamo must never trace."""
    return id(code) in _rewritten


@functools.cache
def _of_file(path: str, by_pytest: bool, answerer: Hashable) -> dict[CodeType, CodeType]:
    """Maps the code of each function in a file to the code of its rewrite.

    Code objects compare by content. So a function whose file has been edited since its import, or
    that some other tool has transformed, is not found here and runs as it is.
    """
    with mocks.lifted(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The import has given them already.
        try:
            source = Path(path).read_bytes()
            tree = ast.parse(source, path)
            asserting_lines = rewrite.lines_of_asserts(tree)
            written = pytest_asserts.compile_module(tree, source, path, rewritten=by_pytest)
        except (OSError, SyntaxError, ValueError):
            return {}
        rewrite.rewrite(tree, asserting_lines)
        rewritten = compile(tree, path, "exec", dont_inherit=True)
    found: dict[CodeType, CodeType] = {}
    _finish(written, rewritten, answerer, found)
    return found


def _finish(
    written: CodeType, rewritten: CodeType, answerer: Hashable, found: dict[CodeType, CodeType]
) -> CodeType:
    """Puts `answerer` into one rewrite, and adds it and those inside it to `found`.

    A function that is defined inside keeps its code as written, since the test may hand it to
    `torch.compile` or to a module. It gets its own rewrite if it is called as a helper.
    """
    originals = _by_place(written)
    constants = []
    for constant in rewritten.co_consts:
        if isinstance(constant, CodeType):
            # Python 3.10 merges equal lambdas on one line, and may not merge their rewrites.
            alike = originals[_place(constant)]
            original = alike.pop(0) if len(alike) > 1 else alike[0]
            finished = _finish(original, constant, answerer, found)
            constant = finished if constant.co_name in _COMPREHENSIONS else original
        constants.append(
            answerer if type(constant) is str and constant == rewrite.ASK else constant
        )
    code = rewritten.replace(co_consts=tuple(constants))
    _rewritten.add(id(found.setdefault(written, code)))
    return code


def _by_place(code: CodeType) -> dict[object, list[CodeType]]:
    inside: dict[object, list[CodeType]] = {}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inside.setdefault(_place(constant), []).append(constant)
    return inside


def _place(code: CodeType) -> object:
    return code.co_name, code.co_firstlineno, code.co_freevars
