"""Finds what in one file would break if its imports moved."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from ..._base.compat_names import in_torch, is_our_module, is_ours, offered
from . import names
from .usage import Usage

Problem = tuple[int, str]
"""A problem is a line, and what is wrong there."""

_UNSAFE = "is not in torchtestkit.compat, and does not work with its classes"


def worded(problems: Iterable[Problem]) -> list[str]:
    return [f"line {line}: {why}" for line, why in sorted(set(problems))]


def kept_methods(usage: Usage) -> set[str]:
    """Returns the helper methods that the file calls and compat's classes lack."""
    used = {chain.parts[-1] for chain in usage.chains if chain.parts[1:]}
    return (used & names.KEPT_METHODS) - usage.functions.keys()


def in_imports(usage: Usage) -> Iterator[Problem]:
    """Yields the old names that can neither move nor stay."""
    for each in usage.old_imports:
        path, line = each.path, each.alias.lineno
        if each.alias.name == "*":
            yield line, "import * hides which names are used. Import them by name"
        elif not each.is_dotted and _is_our_package(path):
            yield line, f"{each.target} is a package. Import the modules in it by name"
        elif names.is_machinery(path) and not is_ours(path):
            yield line, f"{path} {_UNSAFE}"
    for use in usage.references:
        is_imported_by_name = use.through is not None and use.through.path == use.path
        if names.is_machinery(use.path) and not (is_ours(use.path) or is_imported_by_name):
            yield use.node.lineno, f"{use.path} {_UNSAFE}"


def in_code(usage: Usage) -> Iterator[Problem]:
    """Yields the statements that work only on the old modules and classes."""
    for use in usage.references:
        if use.through is None or use.through.path != use.path or use.path == use.module:
            yield from _through_a_module(use.path, use.node)
    for node, path in usage.strings():
        if is_ours(path):
            yield node.lineno, f"the string {node.value!r} would go on naming the old module"
    yield from internals(usage)


def internals(usage: Usage) -> Iterator[Problem]:
    """Yields the uses of the way in which the old classes started their ranks."""
    for name in usage.functions.keys() & names.INTERNALS:
        yield usage.functions[name], f"the classes of torchtestkit.compat never call {name}"
    for chain, used in usage.uses_of("self"):
        if used in names.INTERNALS and used not in usage.functions:
            yield chain.node.lineno, f"self.{used} is not in the classes of torchtestkit.compat"


def in_a_lent_module(usage: Usage, spelling: str, module: str) -> Iterator[Problem]:
    """Yields what would break if an old `module`, taken from another file, moved."""
    for chain, name in usage.uses_of(spelling):
        path = f"{module}.{name}" if name else module
        if is_ours(path):
            extra = len(chain.after(spelling) or ()) - bool(name)
            yield from _through_a_module(path, chain.without(extra))
        else:
            advice = f'Write "from {in_torch(module)} import {name}"'
            yield chain.node.lineno, f"{path} is not in torchtestkit.compat. {advice}"


def _through_a_module(path: str, node: ast.expr) -> Iterator[Problem]:
    is_set = not isinstance(getattr(node, "ctx", None), ast.Load)
    if is_our_module(path):
        yield (
            node.lineno,
            f"the module {path} is used as a value, which hides the names it must have",
        )
    elif is_our_module(path.rpartition(".")[0]) and is_set and path != "common_utils.SEED":
        yield node.lineno, f"{path} is assigned to, which would have no effect"


def _is_our_package(path: str) -> bool:
    below = f"{path}.".lstrip(".")
    return not is_our_module(path) and any(m.startswith(below) for m in offered())
