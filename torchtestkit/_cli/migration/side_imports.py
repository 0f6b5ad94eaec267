"""Finds the submodules that a file uses and never imports, because the old helpers loaded them.

`torch._functorch.config.patch` works after `import torch` alone only if something else has
imported `torch._functorch.config`. The old helpers did, and compat does not.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._base import compat_names
from .plan import Plan
from .usage import Chain, Import, Usage

_SECONDS = 300
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib, json
wanted = json.load(sys.stdin)
def can_import(module):
    package, _, name = module.rpartition(".")
    try:
        if package and callable(vars(importlib.import_module(package)).get(name)):
            return False  # The file means a function of that name, which the import could replace.
        return bool(importlib.import_module(module))
    except BaseException:
        return False
can_import("torch")
absent = [module for module in wanted if module not in sys.modules]
print("\\n" + json.dumps(list(filter(can_import, absent))))
"""


def add_to(plans: Iterable[Plan]) -> None:
    """Gives each plan the submodules that it needs, and that `import torch` does not load."""
    used = {plan: set(_submodules(plan)) for plan in plans}
    all_used = set().union(*used.values())
    old = {module for module in all_used if compat_names.below_old(module) is not None}
    needed = old | _not_loaded(all_used - old)
    for plan, modules in used.items():
        own = modules & needed
        plan.side_imports = [m for m in own if not any(o.startswith(f"{m}.") for o in own)]


def _not_loaded(modules: set[str]) -> set[str]:
    """Asks a new interpreter which of `modules` can be imported, and do not come with torch."""
    if not modules:
        return set()
    command = [sys.executable, "-c", _PROBE]
    answer = subprocess.run(
        command, input=json.dumps(sorted(modules)), capture_output=True, text=True, timeout=_SECONDS
    )
    answer.check_returncode()
    return set(json.loads(answer.stdout.splitlines()[-1]))


def _submodules(plan: Plan) -> Iterator[str]:
    usage = plan.usage
    moving = {outer for use in plan.dotted() for outer in usage.around(use.node)}
    for word, target in {(e.bound, e.bound if e.is_dotted else e.target) for e in usage.imports}:
        if target.partition(".")[0] in ("torch", *sys.stdlib_module_names):
            for chain, _ in usage.uses_of(word):
                module = _longest_module((*target.split("."), *chain.parts[1:]))
                is_new = len(module) > len(target) and chain.node not in moving
                if is_new and not any(_covers(usage, e, module, chain) for e in usage.imports):
                    yield module


def _covers(usage: Usage, each: Import, module: str, chain: Chain) -> bool:
    """Whether the import `each` has loaded `module` by the time that `chain` runs."""
    if not f"{each.target}.".startswith(f"{module}."):
        return False
    if compat_names.is_ours(each.path):  # The import will be compat's.
        return False
    functions = (n for n in usage.around(each.statement) if isinstance(n, ast.FunctionDef))
    scope = next(functions, None)
    return scope is None or scope in usage.around(chain.node)


@functools.cache
def _longest_module(parts: tuple[str, ...]) -> str:
    """Returns as much of a dotted name as names a module on disk. It imports nothing."""
    spec = importlib.util.find_spec(parts[0])
    folders = [Path(each) for each in (spec and spec.submodule_search_locations) or ()]
    count = 1
    for part in parts[1:]:
        is_file = any((folder / f"{part}.py").is_file() for folder in folders)
        folders = [folder / part for folder in folders if (folder / part / "__init__.py").is_file()]
        if not (is_file or folders) or part == "__init__":
            break
        count += 1
    return ".".join(parts[:count])
