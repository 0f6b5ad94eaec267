"""Compiles a test file as pytest does, so that a bare `assert` shows its values."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from types import CodeType


def are_rewritten(module_globals: Mapping[str, object]) -> bool:
    """Whether pytest rewrote the asserts of a module, as in `are_rewritten(vars(module))`."""
    return "@pytest_ar" in module_globals


def compile_module(tree: ast.Module, source: bytes, path: str, *, rewritten: bool) -> CodeType:
    """Returns the code of `tree`, which was parsed from the `source` of the file at `path`.

    With `rewritten`, pytest first rewrites the `assert` statements of `tree`, in place.
    """
    if rewritten:
        with contextlib.suppress(ImportError):  # It is private.
            from _pytest.assertion.rewrite import rewrite_asserts

            rewrite_asserts(tree, source, path)
    return compile(tree, path, "exec", dont_inherit=True)
