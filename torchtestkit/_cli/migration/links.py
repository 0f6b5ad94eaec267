"""Makes files move or stay together, where a mix of the two sides would not work.

Marks work only with their own side's instantiation, so files that share marks are tied both ways.
A class with no marks is freer: a file that moves can rebase it, and a file that stays can derive
from a moved class unless it would add the old package's classes or marks to it.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._base import compat_names
from . import names, obstacles
from .lending import Lent, Project
from .obstacles import Problem
from .plan import Plan

_INSTANTIATORS = ("instantiate_device_type_tests", "instantiate_parametrized_tests")
_READ_NO_TESTS = ("super", "isinstance", "issubclass", "rebased", "setattr", *_INSTANTIATORS)


def hold_together(plans: Mapping[Path, Plan]) -> set[Path]:
    """Amends the plans for what the files share. Returns the files whose tests change sides."""
    links = _Links(plans)
    links.find_obstacles()
    held = links.hold_back()
    changed = {path for path, plan in plans.items() if plan.has_work and path not in held}
    for path in changed:
        plans[path].lent_bases = [node for node, files in links.bases.uses(path) if files & held]
    borrowers = {path for path in plans if links.lenders(path) & changed}
    return changed | (borrowers - held)


class _Links:
    def __init__(self, plans: Mapping[Path, Plan]) -> None:
        self._plans, self._project = plans, Project(plans)
        self.bases = Lent(self._project, names.is_base)
        self._marks = Lent(self._project, names.is_machinery)
        self._modules = Lent(self._project, compat_names.is_our_module)
        self._parametrized = Lent(self._project, lambda path: path == "common_utils.parametrize")

    def lenders(self, path: Path) -> set[Path]:
        return self.bases.lenders(path) | self._tied_to(path)

    def _tied_to(self, path: Path) -> set[Path]:
        usage, origins = self._plans[path].usage, self._modules.origins(path)
        used = [spelling for spelling in self._project.modules(path) if usage.uses_of(spelling)]
        return self._marks.lenders(path).union(*(origins.get(each, ()) for each in used)) - {path}

    def find_obstacles(self) -> None:
        """Adds the obstacles that only the other files show, and has bases kept for borrowers."""
        for path, plan in self._plans.items():
            lenders = self.lenders(path)
            if plan.obstacles or not (lenders or plan.has_work):
                continue
            usage = plan.usage
            found = [*obstacles.in_code(usage), *self._strangers(path), *self._copies(path)]
            own = {each.spelling for each in usage.old_imports}
            for spelling, module in self._project.modules(path).items():
                if spelling not in own:
                    found += obstacles.in_a_lent_module(usage, spelling, module)
            plan.obstacles = obstacles.worded(found)
        for path, plan in self._plans.items():
            lenders = self.bases.lenders(path)
            if (lenders or plan.has_work) and self._calls_kept_methods(path):
                for other in (path, *lenders):
                    self._plans[other].keeps_bases = True

    def _calls_kept_methods(self, path: Path) -> bool:
        """Whether the file, or the file of one of its bases, calls a method that compat lacks."""
        usage, files = self._plans[path].usage, {path}
        for each in usage.imports:
            holders = (usage.parents[chain.node] for chain, _ in usage.uses_of(each.spelling))
            if any(isinstance(holder, ast.ClassDef) for holder in holders):
                files.update(other for other, _ in self._project.sources(path, each))
        return any(obstacles.kept_methods(self._plans[each].usage) for each in files)

    def hold_back(self) -> set[Path]:
        """Returns the files that stay. Each that had work to do gets the reason."""
        holds: dict[Path, set[Path]] = defaultdict(set)
        for path in self._plans:
            for other in self._tied_to(path):
                holds[path].add(other)
                holds[other].add(path)
            lenders = self.bases.lenders(path)
            if lenders and self._needs_old_bases(path):
                holds[path] |= lenders
            for other in lenders:
                if any(obstacles.internals(self._plans[other].usage)):
                    holds[other].add(path)
        pending = [path for path, plan in self._plans.items() if plan.obstacles]
        causes = {path: path for path in pending}
        for path in pending:
            for other in sorted(holds[path] - causes.keys()):
                causes[other] = causes[path]
                pending.append(other)
                if self._plans[other].has_work:
                    why = f"it shares test classes or helpers with {causes[path]}, which stays"
                    self._plans[other].obstacles.append(why)
        return set(causes)

    def _needs_old_bases(self, path: Path) -> bool:
        """Whether the file, if it stayed, would break on a borrowed class that moved."""
        plan = self._plans[path]
        paths = [use.path for use in plan.references]
        mixes = any(names.is_base(each) or names.is_machinery(each) for each in paths)
        return mixes or bool(self._tied_to(path)) or any(obstacles.in_code(plan.usage))

    def _strangers(self, path: Path) -> Iterator[Problem]:
        """Yields each instantiation of a class whose file was not given, and may have old marks."""
        usage = self._plans[path].usage
        for each in usage.imports:
            if not self._project.sources(path, each) and not each.target.startswith("torchtestkit"):
                for chain, _ in usage.uses_of(each.spelling):
                    if usage.called_with(chain.node, is_first=True) in _INSTANTIATORS:
                        name = ".".join(chain.parts)
                        yield chain.node.lineno, f"{name} comes from a file that was not given"

    def _copies(self, path: Path) -> Iterator[Problem]:
        """Yields each use of a test class that needs its variants to be attributes."""
        usage, parametrized = self._plans[path].usage, self._parametrized.origins(path)
        for spelling in sorted(parametrized.keys() & self.bases.origins(path).keys()):
            files = [path, *parametrized[spelling]]
            if not any(spelling.rpartition(".")[2] in self._plans[f].usage.classes for f in files):
                continue
            for chain, name in usage.uses_of(spelling):
                line, holder = chain.node.lineno, usage.parents[chain.node]
                if name is None:
                    is_plain = isinstance(holder, ast.ClassDef) or chain.node is getattr(
                        holder, "func", None
                    )
                    is_read = not is_plain and isinstance(chain.node.ctx, ast.Load)
                    if is_read and usage.called_with(chain.node) not in _READ_NO_TESTS:
                        yield line, f"{spelling} is passed on, and its variants are no attributes"
                elif name == "__dict__" or (
                    name.startswith("test")
                    and isinstance(chain.node.ctx, ast.Load | ast.Del)
                    and all(name not in self._plans[f].usage.functions for f in files)
                ):
                    yield line, f"{spelling}.{name} is read, and variants are no attributes"
