"""Reads what a file takes from `torch.testing._internal`, by import and by dotted name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from .names import OLD

Statement = ast.Import | ast.ImportFrom


def below_old(dotted: str) -> str | None:
    """Returns the part of `dotted` below the old package, such as `common_utils.TestCase`.

    The package itself gives the empty string, and a name outside the package gives `None`.
    """
    return dotted[len(OLD) + 1 :] if f"{dotted}.".startswith(f"{OLD}.") else None


@dataclass(frozen=True)
class Import:
    statement: Statement
    alias: ast.alias
    target: str
    """This is the full dotted name of what is imported."""

    @property
    def is_dotted(self) -> bool:
        """Whether the import has the form `import a.b`, which binds only `a`."""
        return isinstance(self.statement, ast.Import) and self.alias.asname is None

    @property
    def bound(self) -> str:
        return self.spelling.partition(".")[0]

    @property
    def spelling(self) -> str:
        """Returns the name by which the rest of the file refers to what was imported."""
        return self.alias.asname or self.alias.name


@dataclass(frozen=True)
class Chain:
    """Holds a name with all the attributes that follow it, as in `a.b.c`."""

    node: ast.Name | ast.Attribute
    parts: tuple[str, ...]

    def after(self, prefix: str) -> tuple[str, ...] | None:
        head = tuple(prefix.split("."))
        return self.parts[len(head) :] if self.parts[: len(head)] == head else None


class Usage:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree

    @cached_property
    def imports(self) -> list[Import]:
        """Lists all the file's imports, wherever they stand. A relative import keeps its dots."""
        found = []
        for node in _statements(self.tree):
            if isinstance(node, ast.Import):
                found += [Import(node, alias, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (f"{node.module}." if node.module else "")
                found += [Import(node, alias, module + alias.name) for alias in node.names]
        return found

    @cached_property
    def old_imports(self) -> list[Import]:
        return [each for each in self.imports if below_old(each.target) is not None]

    @cached_property
    def chains(self) -> list[Chain]:
        return list(chains_in(self.tree))

    def uses_of(self, spelling: str) -> list[tuple[Chain, str | None]]:
        """Returns each use of an imported module, with the name that the use takes, if any."""
        found = ((chain, chain.after(spelling)) for chain in self.chains)
        return [(chain, rest[0] if rest else None) for chain, rest in found if rest is not None]

    def strings(self) -> Iterator[ast.Constant]:
        """Yields the strings that are a path into the old package, as given to `mock.patch`."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):  # noqa: SIM102
                if below_old(text) and text.replace(".", "_").isidentifier():
                    yield node


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the statements in the file's order, and saves time by entering no expression."""
    yield node
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for child in getattr(node, block, ()):
            yield from _statements(child)


def chains_in(tree: ast.AST) -> Iterator[Chain]:
    inner: set[ast.AST] = set()
    for node in ast.walk(tree):  # The walk meets a chain before the shorter chains inside it.
        if isinstance(node, ast.Name | ast.Attribute) and node not in inner:
            parts: list[str] = []
            root: ast.expr = node
            while isinstance(root, ast.Attribute):
                parts.insert(0, root.attr)
                inner.add(root := root.value)
            if isinstance(root, ast.Name):
                yield Chain(node, (root.id, *parts))
