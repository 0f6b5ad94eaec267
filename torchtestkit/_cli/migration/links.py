"""Makes files move or stay together if they share base classes, decorators or modules."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import names
from .plan import Plan
from .usage import Import, below_old, chains_in


def hold_together(plans: Mapping[Path, Plan]) -> None:
    """Holds back each file that is linked, by any number of steps, to a file with an obstacle."""
    graph = _Graph(plans)
    for path, plan in plans.items():
        if not plan.obstacles and any(graph.lenders(path)):
            plan.obstacles = plan.as_a_borrower(graph.modules_in(path))
    pending = [path for path, plan in plans.items() if plan.obstacles]
    if not pending:
        return
    neighbours = defaultdict(list)
    for path in plans:
        for other in graph.lenders(path):
            neighbours[path].append(other)
            neighbours[other].append(path)
    causes = {path: path for path in pending}
    for path in pending:
        for other in neighbours[path]:
            if other not in causes:
                causes[other] = causes[path]
                pending.append(other)
                if plans[other].edited is not None:
                    why = f"it shares test classes or helpers with {causes[path]}, which stays"
                    plans[other].obstacles.append(why)


class _Graph:
    def __init__(self, plans: Mapping[Path, Plan]) -> None:
        self._plans = plans
        self._machinery: dict[Path, set[str]] = {}
        self._modules: dict[Path, dict[str, str]] = {}
        # An import may start at any folder, since nothing here says what is on `sys.path`.
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in plans:
            parts = _module_path(path).parts
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(path)

    def lenders(self, path: Path) -> Iterator[Path]:
        for each in self._plans[path].usage.imports:
            yield from self._lenders_of(path, each)

    def modules_in(self, path: Path) -> dict[str, str]:
        """Maps the file's spellings, such as `base.common_utils`, to old modules that may move."""
        if path in self._modules:
            return self._modules[path]
        # The entry is made first, because files may import each other.
        found = self._modules[path] = {}
        for each in self._plans[path].usage.imports:
            if names.is_our_module(old := below_old(each.target) or "") and not each.is_dotted:
                found[each.spelling] = old
            for other, name in self._sources(path, each):
                for spelt, old in self.modules_in(other).items():
                    if name is None:
                        found[f"{each.spelling}.{spelt}"] = old
                    elif name == "*":
                        found[spelt] = old
                    elif name == spelt.partition(".")[0]:
                        found[each.spelling + spelt.removeprefix(name)] = old
        return found

    def _sources(self, path: Path, each: Import) -> list[tuple[Path, str | None]]:
        """Returns the files that an import may mean, each with the name taken from it.

        The name is `None` if the file itself is imported.
        """
        level = len(each.target) - len(each.target.lstrip("."))
        parts = tuple(each.target[level:].split("."))
        if level:
            parts = (*path.resolve().parts[:-level], *parts)
        return [
            (other, name)
            for ending, name in ((parts, None), (parts[:-1], parts[-1]))
            for other in self._by_ending.get(ending, ())
            if other != path
        ]

    def _lenders_of(self, path: Path, each: Import) -> Iterator[Path]:
        """Yields the files from which one import takes machinery (see `names.is_machinery`)."""
        for other, name in self._sources(path, each):
            if lent := self._machinery_of(other):
                uses = self._plans[path].usage.uses_of(each.spelling) if name is None else ()
                if name in (*lent, "*") or any(used in lent for _, used in uses):
                    yield other

    def _machinery_of(self, path: Path) -> set[str]:
        """Returns the file's names for the old package's machinery, and for what builds on that."""
        if path in self._machinery:
            return self._machinery[path]
        # The entry is made first, because files may import each other.
        found = self._machinery[path] = set[str]()
        usage = self._plans[path].usage
        for each in usage.imports:
            if old := below_old(each.target):
                taken = [
                    old,
                    *(f"{old}.{name}" for _, name in usage.uses_of(each.spelling) if name),
                ]
                found.update([each.bound] * any(map(names.is_machinery, taken)))
            for lender in self._lenders_of(path, each):
                found.update(self._machinery_of(lender) if each.bound == "*" else [each.bound])
        for statement in usage.tree.body if found else ():
            if any(chain.parts[0] in found for chain in chains_in(statement)):
                found.update(_defined_by(statement))
        # Modules are added last, because a helper that only reads a module's flag is no machinery.
        found.update(spelt.partition(".")[0] for spelt in self.modules_in(path))
        return found


def _module_path(path: Path) -> Path:
    resolved = path.resolve()
    return resolved.parent if resolved.stem == "__init__" else resolved.with_suffix("")


def _defined_by(statement: ast.AST) -> Iterator[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        yield statement.name
    elif isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        yield statement.id
    else:
        for child in ast.iter_child_nodes(statement):
            yield from _defined_by(child)
