"""Decides which modules may be imported ahead of a fork, and imports them."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import itertools
import os
import sys
from collections.abc import Collection, Iterable

from .._base.garbage_collector import collector_paused
from .._base.module_files import namespace_of
from .._base.paths import is_installed
from .starter import Order
from .surroundings import Surroundings

_TORCH_AND_ITS_KIN = frozenset(
    {"torch", "sympy", "mpmath", "networkx", "numpy", "coverage", *sys.stdlib_module_names}
)
# These change global state, or read the run's devices, as they are imported.
_NEVER_AHEAD = ("torch.testing._", "torchtestkit", "__")


def is_core(name: str) -> bool:
    """Whether a module is part of torch, of what torch imports, or of the standard library."""
    return name.partition(".")[0] in _TORCH_AND_ITS_KIN and not name.startswith(_NEVER_AHEAD)


def among(names: Iterable[str], project: Collection[str]) -> list[str]:
    """Returns the imported modules in `names` that belong to libraries, and not to the project.

    A library is installed in `site-packages`, which an editable install is not. `project` names
    the top-level packages that hold tests, wherever they are installed.
    """
    return [
        name
        for name in names
        if name.partition(".")[0] not in project and (is_core(name) or _is_installed(name))
    ]


def _is_installed(name: str) -> bool:
    file = namespace_of(name).get("__file__")
    return not name.startswith(_NEVER_AHEAD) and is_installed(str(file))


def files_of(names: Iterable[str]) -> list[str]:
    """Returns the files of those imported modules in `names` that are installed."""
    files = (namespace_of(name).get("__file__") for name in list(names))
    return [file for file in files if isinstance(file, str) and is_installed(file)]


def imported_since(count: int) -> list[str]:
    """Returns the modules that were imported after the first `count`.

    It looks at no other name, because a forked process must copy each page that it looks at.
    """
    return list(itertools.islice(reversed(sys.modules), max(len(sys.modules) - count, 0)))[::-1]


def import_torch(order: Order) -> None:
    """Enters the runner's surroundings, and imports torch in a way that keeps forking safe."""
    Surroundings(**order.surroundings).enter()
    # These values avoid thread pools, and keep CUDA usable after torch checks for it. A test gets
    # the runner's values.
    os.environ.update(
        OPENBLAS_NUM_THREADS="1", TORCH_WARM_POOL="0", PYTORCH_NVML_BASED_CUDA_CHECK="1"
    )
    with collector_paused():
        import torch

        gc.freeze()
    usual_threads()
    torch.set_num_threads(1)


@functools.cache
def usual_threads() -> int:
    """Returns how many threads torch would have used, had `import_torch` not taken them away."""
    return int(sys.modules["torch"].get_num_threads())


def preload(names: Iterable[str]) -> bool:
    """Imports the modules in `names` that are missing, and returns whether any were missing."""
    missing = [name for name in names if name not in sys.modules]
    # What libraries make at import is never garbage, and looking for garbage takes a fifth of the
    # time.
    with collector_paused():
        for name in missing:
            with contextlib.suppress(Exception):  # A child that needs the module will try again.
                importlib.import_module(name)
        gc.freeze()
    return bool(missing)
