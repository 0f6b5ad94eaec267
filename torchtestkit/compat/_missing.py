"""Explains what to do when a test asks compat for a name or a module that it lacks."""

from __future__ import annotations

import difflib
import dis
import os
import sys
from collections.abc import Callable, MutableSequence
from typing import Any


def explain_missing(module: str, **on_demand: Callable[[], object]) -> Callable[[str], Any]:
    """Returns a module's `__getattr__`. `on_demand` makes values that need a device or numpy."""

    def get(name: str) -> Any:
        names = vars(sys.modules[module])
        if name in on_demand:
            return names.setdefault(name, on_demand[name]())
        close = difflib.get_close_matches(name, [*names, *on_demand], n=1, cutoff=0.85)
        guess = f'Did you mean "{close[0]}"? ' if close else ""
        text = f'{module} has no "{name}". {guess}{_advice(module, name)}'
        # An import would replace the text of an `AttributeError`, which `hasattr` must still get.
        asker = sys._getframe(1)
        if dis.opname[asker.f_code.co_code[asker.f_lasti]] == "IMPORT_FROM":
            raise ImportError(text, name=module)
        raise AttributeError(text)

    return get


def _advice(module: str, name: str) -> str:
    old = module.replace(str(__package__), "torch.testing._internal")
    return (
        f'Write "from {old} import {name}" and run "python -m torchtestkit migrate" on the file: '
        "it keeps that import where the mix is safe, and says why where it is not."
    )


class _LastResort:
    """Explains a missing module. Python asks this finder only after the package's real folder."""

    def find_spec(self, module: str, target: object = None) -> None:
        text = f"There is no module {module}. {_advice(module, '...')}"
        # The error has the name, so that `from package import module` goes on to `explain_missing`.
        raise ModuleNotFoundError(text, name=module)


def explain_missing_modules(path: MutableSequence[str]) -> None:
    """Ends a package's `__path__` with an entry that no other import will ever look at."""
    path.append(entry := os.path.join(path[0], "<missing>"))
    sys.path_importer_cache[entry] = _LastResort()
