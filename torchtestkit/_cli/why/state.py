"""Finds what earlier tests have changed: torch's state, the project's globals, and its files."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import reprlib
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

from ..._base.module_files import namespace_of
from ..._execution.guards import state
from ..._processes.cleanliness import project_modules

_MOST_LINES, _DEPTH, _MOST_ENTRIES = 20, 3, 200
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_OF_RUNNERS = ("__", "_ttk_", "_class", "_abc_", "@py", "tearDown_exceptions")


class State:
    """Compares the moment at which the failing test begins with an earlier one."""

    def __init__(self) -> None:
        self._start = self._read()
        self._modules = {name: dict(namespace_of(name)) for name in sys.modules if name != "sys"}

    def tests_are_loaded(self, *, has_company: bool) -> None:
        """With no earlier test, an import is to blame, so the start stays before the imports."""
        if has_company:
            self.__init__()  # type: ignore[misc]

    def changes(self) -> list[str]:
        (tracked, values), (_, now) = self._start, self._read()
        lines = [*state.changes_since(tracked), *self._replaced_in_libraries()]
        owners = {name.split(".")[0] for name in values}
        for name in sorted(values.keys() | now.keys()):
            before, after = values.get(name, "absent"), now.get(name, "absent")
            if before != after and (name.split(".")[0] in owners or name.startswith("the file")):
                lines.append(f"{name} was {before}, and was left as {after}")
        more = [f"and {len(lines) - _MOST_LINES} more"] if lines[_MOST_LINES:] else []
        return [*lines[:_MOST_LINES], *more]

    def _read(self) -> tuple[Any, dict[str, str]]:
        values = {f"the file {name}": about for name, about in _files()}
        for module in project_modules():
            values.update(_described(module, namespace_of(module), _DEPTH, module))
        return state.read_all(), values

    def _replaced_in_libraries(self) -> Iterator[str]:
        project = project_modules()
        for module, before in self._modules.items():
            now = namespace_of(module)
            for name, old in before.items():
                is_ours = module in project or module.startswith("torchtestkit")
                if callable(old) and now.get(name, old) is not old and not is_ours:
                    yield f"{module}.{name} was replaced by {_text(now[name])}"


def _described(path: str, entries: Any, depth: int, module: str) -> Iterator[tuple[str, str]]:
    """Yields a text for each variable. The project's own classes and objects are looked into."""
    for name, value in (
        list(entries.items())[:_MOST_ENTRIES] if depth < _DEPTH else list(entries.items())
    ):
        kind = type(value)
        if str(name).startswith(_OF_RUNNERS) or issubclass(kind, ModuleType):
            continue
        owner = value if issubclass(kind, type) else kind
        is_own = getattr(owner, "__module__", None) == module or not issubclass(kind, type)
        inside = _attributes(value) if is_own and kind is not FunctionType else None
        if inside and depth > 1 and not issubclass(kind, torch.Tensor | torch.nn.Module):
            yield from _described(f"{path}.{name}", inside, depth - 1, module)
        else:
            yield f"{path}.{name}", _text(value)


def _attributes(value: object) -> Any:
    with contextlib.suppress(Exception):
        if type(value).__module__.startswith("torchtestkit") or hasattr(value, "cache_info"):
            return None
        return vars(value)
    return None


def _text(value: Any) -> str:
    """Returns a short text that differs if the value does, even in a part that is not shown."""
    try:
        if isinstance(value, functools._lru_cache_wrapper):
            return f"a cache of {value.cache_info().currsize}"
        if isinstance(value, torch.nn.Module):
            whole = repr(
                [
                    value.training,
                    *(x.flatten()[:1000].tolist() for x in value.state_dict().values()),
                ]
            )
            short = f"a {type(value).__name__} in {'training' if value.training else 'eval'} mode"
        elif isinstance(value, torch.Tensor):
            whole, short = repr(value.flatten()[:1000].tolist()), reprlib.repr(value)
        else:
            whole = short = _ADDRESS.sub("", repr(value))
    except Exception:
        return f"a {type(value).__name__}"
    if len(short) <= 80 and short == whole:
        return short
    return f"{short[:60]} (#{hashlib.sha256(whole.encode(errors='replace')).hexdigest()[:6]})"


def _files() -> Iterator[tuple[str, str]]:
    """Yields the files in the working directory, and not those below it, which may be very many."""
    with contextlib.suppress(OSError):
        for entry in os.scandir():
            if entry.name != "__pycache__" and not entry.name.startswith("."):
                size = f"{entry.stat().st_size:,} bytes" if entry.is_file() else "a folder"
                yield entry.name, size
