"""Gives a test's methods their split code for as long as it runs compiled."""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FunctionType

from .._base import pytest_asserts
from .._outcomes.tracebacks import PART
from .split import split


@contextmanager
def in_parts(functions: Iterable[FunctionType]) -> Iterator[None]:
    """Swaps the code, not the function, so that decorators' references to it still hold."""
    written = {function: function.__code__ for function in functions}
    try:
        for function, code in written.items():
            rewritten = pytest_asserts.are_rewritten(function.__globals__)
            function.__code__ = _split_file(code.co_filename, rewritten).get(code, code)
        yield
    finally:
        for function, code in written.items():
            function.__code__ = code


def is_split(function: FunctionType) -> bool:
    return PART in function.__code__.co_varnames


@functools.cache
def _split_file(path: str, rewritten: bool) -> dict[CodeType, CodeType]:
    """From the code of each function as written to its code in parts.

    Code objects compare by content. So a function whose file has been edited since its import, or
    that some other tool has transformed, is not found here and runs as it is.
    """
    try:
        source = Path(path).read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The import has given them already.
            whole, tree = ast.parse(source, path), ast.parse(source, path)
            for function in list(_candidates(tree)):
                split(function)
            before = pytest_asserts.compile_module(whole, source, path, rewritten=rewritten)
            after = pytest_asserts.compile_module(tree, source, path, rewritten=rewritten)
    except (OSError, SyntaxError, ValueError):
        return {}
    parted = {_key(code): code for code in _nested(after) if PART in code.co_varnames}
    return {
        code: _with_parts_named(new)
        for code in _nested(before)
        if (new := parted.get(_key(code))) is not None
    }


def _candidates(node: ast.AST) -> Iterator[ast.FunctionDef]:
    """Methods and top-level functions. One that a test defines is the code under test."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef) and isinstance(node, ast.ClassDef | ast.Module):
            yield child
            if isinstance(node, ast.ClassDef):
                continue
        yield from _candidates(child)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _key(code: CodeType) -> object:
    return code.co_name, code.co_firstlineno, code.co_freevars


def _with_parts_named(code: CodeType) -> CodeType:
    """After their function, so that a traceback reads as the source does."""
    constants = [
        constant.replace(co_name=code.co_name)
        if isinstance(constant, CodeType) and constant.co_name == PART
        else constant
        for constant in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))
