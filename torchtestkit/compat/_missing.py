"""What a module says about a name that it lacks."""

from __future__ import annotations

import difflib
import dis
import sys
from collections.abc import Callable
from typing import Any


def explain_missing(module: str, **on_demand: Callable[[], object]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `on_demand` has the values that need a device or numpy."""

    def get(name: str) -> Any:
        names = vars(sys.modules[module])
        if name in on_demand:
            return names.setdefault(name, on_demand[name]())
        old = module.replace(str(__package__), "torch.testing._internal")
        close = difflib.get_close_matches(name, [*names, *on_demand], n=1, cutoff=0.85)
        text = (
            f'{module} has no "{name}". '
            + (f'Did you mean "{close[0]}"? ' if close else "")
            + f'Write "from {old} import {name}" and run "python -m torchtestkit migrate" on the '
            "file: it keeps that import where the mix is safe, and says why where it is not."
        )
        # An import would replace the text of an `AttributeError`, which `hasattr` must still get.
        asker = sys._getframe(1)
        if dis.opname[asker.f_code.co_code[asker.f_lasti]] == "IMPORT_FROM":
            raise ImportError(text, name=module)
        raise AttributeError(text)

    return get
