"""Knows which names `torchtestkit.compat` has, and how torch spells them.

The *old* package is `torch.testing._internal`. A *path* is a dotted name below it, such as
`common_utils.TestCase`. Both `compat` and the `migrate` command go by this file.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

OLD = "torch.testing._internal"
NEW = "torchtestkit.compat"

COMPILERS = ("dynamo", "inductor")
"""`torch._dynamo.test_case` is built on the old package, and has the path `dynamo.test_case`."""

HOOKS = ("_check_return_codes", "_join_processes", "_start_processes", "join_or_run")
"""The old base classes call these methods. compat does not, so an override would not run."""


def below_old(dotted: str) -> str | None:
    """Returns the path of a full dotted name: "" for the old package, and `None` outside it."""
    if f"{dotted}.".startswith(f"{OLD}."):
        return dotted[len(OLD) + 1 :]
    if f"{dotted}.".startswith(tuple(f"torch._{name}.test_case." for name in COMPILERS)):
        return dotted.removeprefix("torch._")
    return None


def in_torch(path: str) -> str:
    """Returns the full dotted name of `path`, and so undoes `below_old`."""
    return f"torch._{path}" if path.partition(".")[0] in COMPILERS else f"{OLD}.{path}"


def is_ours(path: str) -> bool:
    """Whether compat has `path`, as a module or as a name in one."""
    module, _, name = path.rpartition(".")
    return is_our_module(path) or name in offered().get(module, ())


def is_our_module(path: str) -> bool:
    return path in offered()


@functools.cache
def offered() -> dict[str, frozenset[str]]:
    """Returns compat's public names by module.

    The names are read from the source, because importing compat would import torch.
    """
    root = Path(__file__).parents[1] / "compat"
    return {
        ".".join(path.relative_to(root).with_suffix("").parts): frozenset(
            name for name in _bound(ast.parse(path.read_bytes())) if not name.startswith("_")
        )
        for path in root.rglob("[!_]*.py")
    }


def _bound(module: ast.Module) -> Iterator[str]:
    for statement in module.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=targets):
                yield from (n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name))
            case ast.ImportFrom(names=aliases):
                yield from (alias.name for alias in aliases if alias.asname == alias.name)
