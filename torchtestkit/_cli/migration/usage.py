"""Reads what a file takes from `torch.testing._internal`, by import and by dotted name."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._base.compat_names import below_old, is_our_module

Statement = ast.Import | ast.ImportFrom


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

    @property
    def path(self) -> str:
        """Returns the path of an old import, below the old package."""
        return below_old(self.target) or ""


@dataclass(frozen=True)
class Chain:
    """Holds a name with all the attributes that follow it, as in `a.b.c`."""

    node: ast.Name | ast.Attribute
    parts: tuple[str, ...]

    def after(self, prefix: str) -> tuple[str, ...] | None:
        head = tuple(prefix.split("."))
        return self.parts[len(head) :] if self.parts[: len(head)] == head else None

    def without(self, count: int) -> ast.expr:
        """Returns the expression that is left when the last `count` attributes are taken off."""
        node: Any = self.node
        for _ in range(count):
            node = node.value
        return node  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Reference:
    """Is one use of an old name, however the file spells it."""

    path: str
    node: ast.expr
    """This expression spells the name, without any attributes that follow the name."""
    through: Import | None
    """This import binds the expression's first word. It is `None` for a full dotted name."""

    @property
    def module(self) -> str:
        return self.path if is_our_module(self.path) else self.path.rpartition(".")[0]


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
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Maps each node to the node that holds it, from the top of the tree down."""
        found: dict[ast.AST, ast.AST] = {}
        pending: list[ast.AST] = [self.tree]
        for node in pending:
            if not isinstance(node, ast.Name | ast.Constant):
                for child in ast.iter_child_nodes(node):
                    found[child] = node
                    pending.append(child)
        return found

    @cached_property
    def chains(self) -> list[Chain]:
        found = []
        for root in self.parents:
            if isinstance(root, ast.Name):
                node: ast.Name | ast.Attribute = root
                parts = [root.id]
                while isinstance(outer := self.parents[node], ast.Attribute):
                    parts.append((node := outer).attr)
                found.append(Chain(node, tuple(parts)))
        return found

    @cached_property
    def _by_first_word(self) -> dict[str, list[Chain]]:
        found = defaultdict(list)
        for chain in self.chains:
            found[chain.parts[0]].append(chain)
        return found

    @cached_property
    def references(self) -> list[Reference]:
        starts: list[tuple[str, str, Import | None]] = [("torch", "torch", None)]
        starts += [(e.bound, e.target, e) for e in self.old_imports if not e.is_dotted]
        found = []
        for word, target, through in starts:
            for chain in self._by_first_word.get(word, ()):
                if path := below_old(".".join([target, *chain.parts[1:]])):
                    path, extra = _up_to_the_name(path, spare=len(chain.parts) - 1)
                    found.append(Reference(path, chain.without(extra), through))
        return found

    @cached_property
    def functions(self) -> dict[str, int]:
        """Maps the name of each function or method that the file defines to its line."""
        return {n.name: n.lineno for n in _statements(self.tree) if isinstance(n, ast.FunctionDef)}

    @cached_property
    def classes(self) -> set[str]:
        return {node.name for node in _statements(self.tree) if isinstance(node, ast.ClassDef)}

    def uses_of(self, spelling: str) -> list[tuple[Chain, str | None]]:
        """Returns each use of a name or a module, with the attribute that the use takes, if any."""
        chains = self._by_first_word.get(spelling.partition(".")[0], ())
        found = ((chain, chain.after(spelling)) for chain in chains)
        return [(chain, rest[0] if rest else None) for chain, rest in found if rest is not None]

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yields `node` and what holds it, up to its statement at the top level of the file."""
        while node is not self.tree:
            yield node
            node = self.parents[node]

    def called_with(self, node: ast.AST, is_first: bool = False) -> str | None:
        """Returns the last word of the function that `node` is an argument of, if it is one."""
        call = self.parents[node]
        if isinstance(call, ast.Call) and node in (call.args[:1] if is_first else call.args):
            word = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
            return next((e.alias.name for e in self.old_imports if e.alias.asname == word), word)
        return None

    def strings(self) -> Iterator[tuple[ast.Constant, str]]:
        """Yields the strings that spell an old name, as given to `mock.patch`, with their paths."""
        for node in self.parents:
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):  # noqa: SIM102
                if (path := below_old(text)) and text.replace(".", "_").isidentifier():
                    yield node, _up_to_the_name(path, spare=len(path))[0]


def _up_to_the_name(path: str, spare: int) -> tuple[str, int]:
    """Cuts off up to `spare` attributes that follow the old name, and says how many it cut."""
    parts = path.split(".")
    for end in range(max(2, len(parts) - spare), len(parts)):
        name = ".".join(parts[:end])
        if is_our_module(name.rpartition(".")[0]) or parts[end - 1].lstrip("_")[:1].isupper():
            return name, len(parts) - end
    return path, 0


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the statements in the file's order, and saves time by entering no expression."""
    yield node
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for child in getattr(node, block, ()):
            yield from _statements(child)
