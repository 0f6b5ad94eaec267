"""Follows test classes, marks and old modules from one file into the files that import them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ..._base import compat_names
from .plan import Plan
from .usage import Import

Origins = dict[str, set[Path]]
"""This maps a file's spelling of something to the files whose old imports it is built on."""


class Project:
    """Knows which of the given files an import may mean."""

    def __init__(self, plans: Mapping[Path, Plan]) -> None:
        self.plans = plans
        self._modules: dict[Path, dict[str, str]] = {}
        self._sources: dict[Import, list[tuple[Path, str | None]]] = {}
        # An import may start at any folder, since nothing here says what is on `sys.path`.
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._parts = {path: path.resolve().with_suffix("").parts for path in plans}
        for path, parts in self._parts.items():
            module = parts[:-1] if parts[-1] == "__init__" else parts
            for start in range(len(module)):
                self._by_ending[module[start:]].append(path)

    def sources(self, path: Path, each: Import) -> list[tuple[Path, str | None]]:
        """Returns the files that an import may mean, each with the name taken from it.

        The name is `None` if the file itself is imported.
        """
        if each not in self._sources:
            level = len(each.target) - len(each.target.lstrip("."))
            parts = (*self._parts[path][:-level], *each.target[level:].split("."))
            self._sources[each] = [
                (other, name)
                for ending, name in ((parts, None), (parts[:-1], parts[-1]))
                for other in self._by_ending.get(ending, ())
                if other != path
            ]
        return self._sources[each]

    def taken(
        self, path: Path, offered: Callable[[Path], Mapping[str, object]]
    ) -> Iterator[tuple[str, Path, str]]:
        """Yields the file's spelling of each thing that others offer, with its file and name."""
        for each in self.plans[path].usage.imports:
            for other, name in self.sources(path, each):
                for theirs in list(offered(other)):
                    if name is None:
                        yield f"{each.spelling}.{theirs}", other, theirs
                    elif name == "*":
                        yield theirs, other, theirs
                    elif name == theirs.partition(".")[0]:
                        yield each.spelling + theirs.removeprefix(name), other, theirs

    def modules(self, path: Path) -> dict[str, str]:
        """Maps the file's spellings, such as `base.common_utils`, to old modules that may move."""
        if path not in self._modules:
            # The entry is made first, because files may import each other.
            found = self._modules[path] = {}
            for each in self.plans[path].usage.old_imports:
                if compat_names.is_our_module(each.path) and not each.is_dotted:
                    found[each.spelling] = each.path
            for spelling, other, theirs in self.taken(path, self.modules):
                found[spelling] = self._modules[other][theirs]
        return self._modules[path]


class Lent:
    """Follows one kind of old name, and all that the files build on such names."""

    def __init__(self, project: Project, is_of_the_kind: Callable[[str], bool]) -> None:
        self._project, self._is_of_the_kind = project, is_of_the_kind
        self._origins: dict[Path, Origins] = {}
        self._borrowed: dict[Path, Origins] = {}

    def origins(self, path: Path) -> Origins:
        if path in self._origins:
            return self._origins[path]
        # The entry is made first, because files may import each other.
        found = self._origins[path] = defaultdict(set)
        plan = self._project.plans[path]
        for spelling, other, theirs in self._project.taken(path, self.origins):
            found[spelling] |= self._origins[other][theirs]
        self._borrowed[path] = {spelling: {*files} for spelling, files in found.items()}
        for each in plan.usage.old_imports:
            if self._is_of_the_kind(each.path) and not each.is_dotted:
                found[each.spelling].add(path)

        # A name is built on whatever its statement uses, and so on what earlier statements built.
        uses: dict[ast.AST, list[set[Path]]] = defaultdict(list)

        def note(node: ast.AST, files: set[Path]) -> None:
            uses[[*plan.usage.around(node)][-1]].append(files)

        for use in plan.references:
            if self._is_of_the_kind(use.path):
                note(use.node, {path})
        for spelling in self._borrowed[path]:
            for chain, _ in plan.usage.uses_of(spelling):
                note(chain.node, found[spelling])
        for statement in plan.usage.tree.body if uses else ():
            for name in _defined_by(statement) if statement in uses else ():
                found[name].update(*uses[statement])
                for chain, _ in plan.usage.uses_of(name):
                    note(chain.node, found[name])
        return found

    def uses(self, path: Path) -> Iterator[tuple[ast.expr, set[Path]]]:
        """Yields each expression that names a thing of another file, with that thing's origins."""
        self.origins(path)
        for spelling, files in self._borrowed[path].items():
            for chain, _ in self._project.plans[path].usage.uses_of(spelling):
                yield chain.without(len(chain.after(spelling) or ())), files - {path}

    def lenders(self, path: Path) -> set[Path]:
        return {other for _, files in self.uses(path) for other in files}


def _defined_by(statement: ast.AST) -> Iterator[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        yield statement.name
    elif isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        yield statement.id
    else:
        for child in ast.iter_child_nodes(statement):
            yield from _defined_by(child)
