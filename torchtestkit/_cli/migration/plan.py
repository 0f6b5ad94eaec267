"""Decides what becomes of one file's old names: which move, which stay, and which are rebased."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cached_property

from ..._base.compat_names import NEW, in_torch, is_our_module, is_ours
from . import edits, names, obstacles
from .text import Edit, Text
from .usage import Import, Reference, Statement, Usage

_NOT_AS_A_BASE = ("super", "isinstance", "issubclass", "rebased")


class Plan:
    def __init__(self, text: Text) -> None:
        self.text, self.usage = text, Usage(text.tree)
        self.mentions_the_old = "_internal" in text.source or "test_case" in text.source
        self.keeps_bases = self.mentions_the_old and bool(obstacles.kept_methods(self.usage))
        """Whether even the base classes that compat has stay, rebased, for their helper methods."""
        self.lent_bases: list[ast.expr] = []
        """These expressions spell test classes of files that stay, and are rebased too."""
        self.side_imports: list[str] = []
        """The file uses these modules, which it has not imported by itself."""
        self.obstacles: list[str] = []
        """These are the reasons why the file is left whole, if there are any."""
        if self.mentions_the_old:
            problems = list(obstacles.in_imports(self.usage))
            if self.has_work:
                problems += obstacles.in_code(self.usage)
            self.obstacles = obstacles.worded(problems)

    @property
    def references(self) -> list[Reference]:
        return self.usage.references if self.mentions_the_old else []

    @property
    def has_work(self) -> bool:
        """Whether the file has a name of its own to move or to rebase."""
        return bool(self._moving() or self.dotted() or self._rebased())

    @property
    def kept(self) -> list[str]:
        """Lists the names that stay on their old import."""
        moving = self._moving()
        paths = [each.path for each in self.usage.old_imports if each not in moving]
        paths += [each.path for each in self._respelt()]
        return list(dict.fromkeys(path.rpartition(".")[2] for path in paths))

    def edited(self) -> bytes | None:
        """Returns the file's new content, or `None` if nothing changes."""
        text, usage, moving, dotted = self.text, self.usage, self._moving(), self.dotted()
        wrapped = [*self._rebased(), *self._as_bases(self.lent_bases)]
        changes = [edit for node in wrapped for edit in edits.to_rebase(text, node)]
        for each in (respelt := self._respelt()):
            changes.append(Edit(*text.span(each.node), in_torch(each.path)))
        if moving or dotted:
            changes += edits.to_move(text, usage, moving, [each.node for each in dotted])

        modules = {f"{NEW}.{each.module}" for each in dotted}
        modules -= {
            f"{NEW}.{e.path}" for e in moving if e.is_dotted and e.statement in usage.tree.body
        }
        modules |= {in_torch(each.module) for each in respelt}
        modules |= {*self.side_imports, *self._modules_left_behind()}
        lines = [f"import {module}" for module in sorted(modules)]
        if wrapped and all(each.target != f"{NEW}.rebased" for each in usage.imports):
            lines.append(f"from {NEW} import rebased")
        if lines:
            changes.insert(0, edits.to_insert(text, self._first_statement(wrapped), lines))
        return text.edited(changes) if changes else None

    def _moves(self, path: str) -> bool:
        is_kept = names.is_base(path) and (self.keeps_bases or path in self._already_rebased)
        return is_ours(path) and not is_kept

    @cached_property
    def _already_rebased(self) -> set[str]:
        return {r.path for r in self.references if self.usage.called_with(r.node) == "rebased"}

    def _moving(self) -> list[Import]:
        """Lists the imports that move. A module stays if all that is taken from it stays."""
        found = []
        for each in self.usage.old_imports if self.mentions_the_old else ():
            if self._moves(each.path):
                taken = self._taken_from(each) if is_our_module(each.path) else []
                found += [each] if not taken or any(self._moves(r.path) for r in taken) else []
        return found

    def _taken_from(self, module: Import) -> list[Reference]:
        through = None if module.is_dotted else module
        return [r for r in self.references if r.through == through and r.module == module.path]

    def dotted(self) -> list[Reference]:
        """Lists the full dotted names that move."""
        return [each for each in self.references if not each.through and self._moves(each.path)]

    def _staying(self, is_dotted: bool) -> list[Reference]:
        """Lists the names that stay although they are taken from a module whose import moves."""
        modules = [e for e in self._moving() if is_our_module(e.path)]
        taken = (r for e in modules if e.is_dotted == is_dotted for r in self._taken_from(e))
        return [each for each in taken if not self._moves(each.path)]

    def _respelt(self) -> list[Reference]:
        return self._staying(is_dotted=False)

    def _modules_left_behind(self) -> set[str]:
        return {in_torch(each.module) for each in self._staying(is_dotted=True)}

    def _rebased(self) -> list[ast.expr]:
        bases = (r for r in self.references if names.is_base(r.path) and not self._moves(r.path))
        return self._as_bases(each.node for each in bases)

    def _as_bases(self, nodes: Iterable[ast.expr]) -> list[ast.expr]:
        """Picks the uses of a class from which a test class may be made."""
        return [
            node
            for node in dict.fromkeys(nodes)
            if isinstance(getattr(node, "ctx", None), ast.Load)
            and self.usage.called_with(node) not in _NOT_AS_A_BASE
            and getattr(self.usage.parents[node], "func", None) is not node
            and not isinstance(self.usage.parents[node], ast.Attribute | ast.arg | ast.FunctionDef)
        ]

    def _first_statement(self, wrapped: list[ast.expr]) -> ast.stmt:
        """Returns the first statement that loaded the old package, or that needs a new import."""
        nodes: list[ast.AST] = [*wrapped, *(each.node for each in self.references)]
        nodes += [each.statement for each in self.usage.old_imports]
        tops = {top for node in nodes for top in self.usage.around(node)}
        body = self.usage.tree.body
        # A file that has no old name gets the helpers by way of one of its other imports.
        last_import = max(n for n, s in enumerate(body) if n == 0 or isinstance(s, Statement))
        return next((s for s in body if s in tops), body[min(last_import + 1, len(body) - 1)])
