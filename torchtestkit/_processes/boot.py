"""The script with which a fresh interpreter starts. It calls the `main` function of a module.

A project's folders may hold a `types.py` or a `torch/` that the runner never saw, because it had
imported the real one before those folders joined its path. So this script uses the standard
library alone, and makes such names lead where they did in the runner before it takes on that path.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import warnings
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder

ORDER = "_TTK_ORDER"
"""The variable that holds the path, the pinned modules, the module to call, and its arguments."""


class _PinnedModules:
    """A finder that looks for some top-level modules in one given folder each."""

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}

    def find_spec(self, name: str, *ignored: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folders[name]]) if name in self.folders else None


_pinned = _PinnedModules()


def pin(folders: Mapping[str, str]) -> None:
    _pinned.folders.update(folders)
    if folders and _pinned not in sys.meta_path:
        sys.meta_path.insert(0, _pinned)


if __name__ == "__main__":
    sys.path[:], pinned, module, arguments = json.loads(os.environ.pop(ORDER))
    pin(pinned)
    if sys.warnoptions:  # The runner has judged the warnings of imports. A test gets its filters.
        warnings.simplefilter("ignore")
    importlib.import_module(module).main(*arguments)
