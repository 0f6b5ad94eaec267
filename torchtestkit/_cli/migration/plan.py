"""Decides what becomes of one file: which imports move, which stay, or why none may."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from . import edits, names
from .names import OLD
from .text import Text
from .usage import Import, Usage, below_old

_UNSAFE = "is not in torchtestkit.compat, and does not work with its classes"


@dataclass
class Plan:
    text: Text
    usage: Usage
    edited: bytes | None = None
    """This is the file's new content, or `None` if nothing moves."""
    kept: list[str] = field(default_factory=list)
    """These names stay on their old import."""
    obstacles: list[str] = field(default_factory=list)
    """These are the reasons why the file is left whole, if there are any."""

    def as_a_borrower(self, modules: Mapping[str, str]) -> list[str]:
        """Says what would break if the classes or `modules` taken from other files were moved."""
        found = [p for pair in modules.items() for p in _against_moving(self.usage, *pair)]
        return _worded([*found, *_against_any_move(self.usage)])


def plan_for(text: Text) -> Plan:
    usage = Usage(text.tree)
    plan = Plan(text, usage)
    if "_internal" not in text.source:
        return plan
    moving = [each for each in usage.old_imports if names.is_ours(_path(each))]
    staying = [each for each in usage.old_imports if each not in moving]
    found = [problem for each in staying for problem in _against_staying(usage, each)]
    if moving:
        for each in moving:
            found += _against_moving(usage, each.spelling, _path(each))
        found += _against_any_move(usage)
    plan.obstacles = _worded(found)
    if moving and not found:
        plan.kept = list(dict.fromkeys(each.target.rpartition(".")[2] for each in staying))
        plan.edited = text.edited(edits.to_move(text, usage, moving))
    return plan


def _worded(problems: Iterable[tuple[int, str]]) -> list[str]:
    return [f"line {line}: {why}" for line, why in sorted(set(problems))]


def _path(each: Import) -> str:
    return below_old(each.target) or ""


def _against_staying(usage: Usage, each: Import) -> Iterator[tuple[int, str]]:
    path, line = _path(each), each.alias.lineno
    if each.alias.name == "*":
        yield line, "import * hides which names are used. Import them by name"
    elif any(module.startswith(f"{path}.".lstrip(".")) for module in names.offered()):
        yield line, f"{each.target} is a package. Import the modules in it by name"
    elif names.is_machinery(path):
        yield line, f"{path} {_UNSAFE}"
    else:  # The imported name may be a module.
        for chain, name in usage.uses_of(each.spelling):
            if name and names.is_machinery(f"{path}.{name}"):
                yield chain.node.lineno, f"{path}.{name} {_UNSAFE}"


def _against_moving(usage: Usage, spelling: str, path: str) -> Iterator[tuple[int, str]]:
    """Yields each use of a module, with its line, that would break if the module moved.

    A module moves with all that is taken from it, since only imports are rewritten.
    """
    for chain, name in usage.uses_of(spelling) if names.is_our_module(path) else ():
        line, dotted = chain.node.lineno, f"{path}.{name}"
        if name is None:
            yield line, f"the module {path} is used as a value, which hides the names it must have"
        elif names.is_ours(dotted):
            is_set = chain.parts[-1] == name and not isinstance(chain.node.ctx, ast.Load)
            if is_set and dotted != "common_utils.SEED":
                yield line, f"{dotted} is assigned to, which would have no effect"
        elif names.is_machinery(dotted):
            yield line, f"{dotted} {_UNSAFE}"
        else:
            advice = f'Write "from {OLD}.{path} import {name}", which can stay'
            yield line, f"{dotted} is not in torchtestkit.compat. {advice}"


def _against_any_move(usage: Usage) -> Iterator[tuple[int, str]]:
    for node in usage.strings():
        yield node.lineno, f"the string {node.value!r} would go on naming the old module"
    for each in usage.imports:
        for module in names.BUILT_ON_THE_OLD:
            if f"{each.target}.".startswith(f"{module}."):
                yield each.alias.lineno, f"{module} is built on {OLD}"
    dotted = [each.target for each in usage.old_imports if each.is_dotted]
    for chain in usage.chains:
        line, spelt = chain.node.lineno, ".".join(chain.parts)
        if chain.after(OLD) is not None and all(chain.after(name) is None for name in dotted):
            yield line, f"{spelt} is used without an import of its module. Add one"
    yield from _lacking_methods(usage)


def _lacking_methods(usage: Usage) -> Iterator[tuple[int, str]]:
    own = {n.name: n.lineno for n in ast.walk(usage.tree) if isinstance(n, ast.FunctionDef)}
    for name in own.keys() & names.HOOKS:
        yield own[name], f"the classes of torchtestkit.compat never call {name}"
    for chain in usage.chains:
        name = chain.parts[1] if chain.parts[0] == "self" and chain.parts[1:] else ""
        if (name in names.LACKING_METHODS or name in names.HOOKS) and name not in own:
            yield chain.node.lineno, f"self.{name} is not in the classes of torchtestkit.compat"
