"""Decides whether the runner is still clean: whether a fork of it can be the warm process.

The runner is clean while the project's code has done nothing but import and define. Its modules can
then be forgotten in the fork, and no trace of them stays in torch or in any other library.
"""

from __future__ import annotations

import ast
import os
import sys
import sysconfig
import threading
import tokenize
import traceback
from collections.abc import Iterable
from types import FunctionType, ModuleType

from .._base.module_files import namespace_of
from .._base.paths import is_installed
from .._outcomes.tracebacks import is_plumbing
from .libraries import is_core

KIT = __name__.partition(".")[0]

# Once these are loaded, a library may hold the kit's classes, or the kit may have changed torch.
_AT_WORK = ("_devices", "_variants.attach")
_OF_PYTHON = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
_INERT = (ast.Import, ast.ImportFrom, ast.Pass)
_RUNS_CODE = (ast.Call, ast.Await)


def project_modules(among: Iterable[str] = sys.modules) -> dict[str, str]:
    """Returns the file of each imported module that is not Python's, a library's or the kit's."""
    files = {name: namespace_of(name).get("__file__") for name in list(among)}
    return {name: str(file) for name, file in files.items() if is_of_the_project(file)}


def is_of_the_project(file: object) -> bool:
    if not (isinstance(file, str) and os.path.isabs(file)):
        return False
    return not (is_installed(file) or file.startswith(_OF_PYTHON) or is_plumbing(file))


def is_clean() -> bool:
    if "torch" not in sys.modules or threading.active_count() > 1 or _is_being_watched():
        return False
    if "__file__" not in namespace_of("__main__"):  # There is no source to tell what has run.
        return False
    if any(f"{KIT}.{name}" in sys.modules for name in _AT_WORK):
        return False
    reached = {}
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, is_main = frame.f_code.co_filename, frame.f_globals.get("__name__") == "__main__"
        if frame.f_code.co_name == "<module>" and not is_plumbing(file):
            if not (is_main or is_of_the_project(file)):
                return False  # A library that is half imported would stay so.
            reached[file] = line
    project = project_modules()
    if not all(has_only_imported(file, reached.get(file)) for file in project.values()):
        return False
    return not (_has_set_a_mode() or _is_held_by_a_library(project))


def _has_set_a_mode() -> bool:
    """Whether a library's import has changed what torch keeps for each thread, in C++."""
    torch = sys.modules["torch"]
    return not torch.is_grad_enabled() or torch.overrides.has_torch_function((None,))


def _is_held_by_a_library(project: dict[str, str]) -> bool:
    """Whether a library has imported from the project, and so would keep a copy of its own."""
    for name in list(sys.modules):
        namespace = namespace_of(name)
        if is_core(name) or not is_installed(str(namespace.get("__file__"))):
            continue
        for value in list(namespace.values()):
            if type(value) is ModuleType and vars(value).get("__name__") in project:
                return True
            if type(value) is FunctionType and value.__module__ in project:
                return True
    return False


def _is_being_watched() -> bool:
    """Whether a debugger, a profiler or coverage.py would follow a fork."""
    monitoring = getattr(sys, "monitoring", None)
    tools = [monitoring.get_tool(number) for number in range(6)] if monitoring else []
    return any([sys.gettrace(), sys.getprofile(), *tools])


def has_only_imported(file: str, line: int | None = None) -> bool:
    """Whether the module in `file` does nothing but import and define, up to `line` or its end."""
    try:
        with tokenize.open(file) as source:
            body = ast.parse(source.read()).body
    except (OSError, SyntaxError, ValueError):
        return False
    return all(_is_inert(node) for node in body if line is None or node.lineno <= line)


def _is_inert(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=value):
            return isinstance(value, ast.Constant)
        case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()):
            return not _runs_code(node)
        case ast.FunctionDef(name=name, decorator_list=decorators):
            # pytest calls a hook by itself, and a fixture only once tests run.
            is_marked = all(ast.unparse(each).startswith("pytest.") for each in decorators)
            return is_marked and not name.startswith("pytest_") and not _runs_code(node.args)
        case ast.Try(body=body, handlers=handlers, orelse=orelse, finalbody=[]):
            return all(map(_is_inert, [*body, *orelse, *(s for h in handlers for s in h.body)]))
        case ast.If(test=test, body=body, orelse=orelse):
            return not _runs_code(test) and all(map(_is_inert, [*body, *orelse]))
    return isinstance(node, _INERT)


def _runs_code(node: ast.AST) -> bool:
    return any(isinstance(part, _RUNS_CODE) for part in ast.walk(node))
