"""Starts the warm process while the runner is still importing a file that has tests in children.

The runner is then often clean, so that the warm process can be a fork of it. Either way, the warm
process imports what the file's ranks will need while the runner is busy with the file.

Nothing here may decide a verdict, or import torch: the launcher works without a head start.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

_HAS_CHILDREN = re.compile(
    r"\bclass \w+\([^)]*(MultiProc|DTensorTestBase|FSDPTest)|@(\w+\.)?(world_sizes|isolated)\b"
)
_IMPORTS_OF_TORCH = re.compile(r"(?m)^(?:from|import) (torch\.[\w.]+)")
# Optimizers, DDP and DTensor import dynamo on first use, which takes as long as importing torch.
_NEEDS_DYNAMO = re.compile(r"\boptim\.|DataParallel|DTensor|fully_shard|pipelining|torch\.compile")

_CHILD = f"{__name__.rpartition('.parent.')[0]}.child.main"


def for_the_importer() -> None:
    """Is called as a module imports the kit. Acts for that module, if it has such tests."""
    frame = sys._getframe(2)
    while frame.f_back is not None and _is_on_the_way(frame.f_globals):
        frame = frame.f_back
    if frame.f_code.co_name == "<module>" and has_children(file := frame.f_code.co_filename):
        begin(file)


def _is_on_the_way(namespace: dict[str, object]) -> bool:
    return str(namespace.get("__name__")).startswith(("torchtestkit", "importlib", "_frozen"))


@functools.cache
def has_children(file: str) -> bool:
    """Guesses from its text whether a file has tests that run in children."""
    source = _source(file) if _is_a_runner() else ""
    return "torchtestkit" in source and _HAS_CHILDREN.search(source) is not None


def _is_a_runner() -> bool:
    """Our children import test files too, and so do those that a test starts.

    An xdist worker collects every file, and may be given none of the tests with children.
    """
    parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", lambda: None)
    is_a_child = _CHILD in sys.modules or "--multiprocessing-fork" in sys.orig_argv
    return not (is_a_child or parent_process() or "PYTEST_XDIST_WORKER" in os.environ)


@functools.cache
def begin(file: str) -> None:
    from .launcher import launcher_of  # Most files that import the kit have no use for it.

    source = _source(file)
    modules = _IMPORTS_OF_TORCH.findall(source) + _remembered(file)
    modules += ["torch._dynamo"] if _NEEDS_DYNAMO.search(source) else []
    launcher_of(os.getpid()).start_early(modules)


def remember(file: str, modules: Iterable[str]) -> None:
    """Notes the parts of torch that a file's children imported, beside the file's bytecode."""
    names = dict.fromkeys([*(known := _remembered(file)), *modules])
    if not sys.dont_write_bytecode and len(names) > len(known):
        with contextlib.suppress(OSError):
            (notes := _notes(file)).parent.mkdir(parents=True, exist_ok=True)
            (draft := notes.with_suffix(f".{os.getpid()}")).write_text("\n".join(names), "utf-8")
            draft.replace(notes)


def _remembered(file: str) -> list[str]:
    """The notes go stale as bytecode does, once the file has changed."""
    with contextlib.suppress(OSError, ValueError):
        if _notes(file).stat().st_mtime >= os.stat(file).st_mtime:
            return _notes(file).read_text("utf-8").split()
    return []


def _notes(file: str) -> Path:
    return Path(importlib.util.cache_from_source(os.path.abspath(file))).with_suffix(".imports")


def _source(file: str) -> str:
    try:
        with open(file, encoding="utf-8", errors="replace") as source:
            return source.read()
    except OSError:
        return ""
