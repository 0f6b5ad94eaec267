"""Tracks every entry of every config module, such as `torch._dynamo.config`.

There are some 900 entries, and reading them all would take longer than the rest of an empty test.
But torch records writes: each one sets the module's flag that says that its hash is out of date.
After reading a module, the kit puts a token of its own in that flag. To torch the token only means
"out of date", which is always safe. While the token is still there, nothing has been written.

A change inside a list, a dict or a set is not a write, so those few entries are compared each time.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from torch.utils import _config_module

from ...._base.subclasses import with_subclasses
from .changes import same
from .tracking import Policy, track

_UNSET = _config_module._UNSET_SENTINEL
_DELETED = "<deleted>"
_IMMUTABLE = (bool, int, float, str, tuple, type(None))
_CONTAINERS = (list, dict, set)

# Torch writes these itself as it works, each time that it needs them.
_WRITTEN_BY_TORCH = (
    "torch._inductor.config._fuse_ddp_communication",
    "torch._inductor.config._fuse_ddp_bucket_size",
    "torch._inductor.config.rocm.ck_dir",
    "torch._inductor.config.triton.debug_dump_kernel_inputs",
)


class _Values(dict[str, Any]):
    """The values of entries at one moment, by their full names. Containers are copies."""

    def __init__(self) -> None:
        self.originals: dict[str, Any] = {}
        """The containers themselves, which other code may refer to."""


class _Module:
    """One config module, and its values when it was last read."""

    def __init__(self, module: Any) -> None:
        self.module, self.values, self.token = module, _Values(), object()
        self.entries = {
            f"{module.__name__}.{key}": (key, entry)
            for key, entry in module._config.items()
            if entry.alias is None  # An alias is tracked as the entry that it stands for.
        }
        self.get_flag, self.set_flag = _flag_of(module)

    def refresh(self) -> None:
        """Reads the module anew, unless it cannot have changed."""
        old = self.values
        if self.get_flag() is self.token and all(same(old[k], v) for k, v in old.originals.items()):
            return
        self.values, self.token = _Values(), object()
        for name, (key, entry) in self.entries.items():
            value = self._current(key, entry)
            if isinstance(value, _CONTAINERS):
                self.values.originals[name], value = value, _copy(value)
            self.values[name] = value
        self.set_flag(self.token)

    def _current(self, key: str, entry: Any) -> Any:
        """Reads as `getattr` would, but faster, and without using up a deprecation warning."""
        if entry.hide:
            return _DELETED
        value = entry.user_override
        if isinstance(value, ContextVar):  # In newer versions, each thread has its own values.
            value = value.get()
        if value is _UNSET or entry.env_value_force is not _UNSET:
            value = _default(entry)
            if not isinstance(value, _IMMUTABLE):
                # On the first read, torch makes the copy that it hands out from then on.
                return getattr(self.module, key)
        return value


class _AllModules:
    """Every config module that has been imported, whether it is torch's or a library's."""

    def __init__(self) -> None:
        self.classes: list[Any] = []
        self.modules: list[_Module] = []
        self._gather()

    def read(self) -> _Values:
        """Returns the same object each time, for as long as nothing changes."""
        # Torch makes a class for each config module, so a new class means a new module.
        classes = with_subclasses(_config_module.ConfigModule)
        if classes != self.classes:
            candidates = [*(known.module for known in self.modules), *sys.modules.values()]
            found = {id(module): module for module in candidates if type(module) in classes}
            self.classes, self.modules = classes, [*map(_Module, found.values())]
        elif [get() for get in self.flags] == self.tokens and same(self.originals, self.copies):
            return self.values
        for module in self.modules:
            module.refresh()
        self._gather()
        return self.values

    def _gather(self) -> None:
        self.values = _Values()
        for module in self.modules:
            self.values.update(module.values)
            self.values.originals.update(module.values.originals)
        self.flags = [module.get_flag for module in self.modules]
        self.tokens = [module.token for module in self.modules]
        self.originals = list(self.values.originals.values())
        self.copies = [self.values[name] for name in self.values.originals]

    def write(self, wanted: _Values) -> None:
        current = self.read()
        for module in self.modules:
            for name, (key, _) in module.entries.items():
                if same(value := wanted[name], current[name]):
                    continue
                if value is _DELETED:
                    delattr(module.module, key)
                else:
                    setattr(module.module, key, _refilled(wanted.originals.get(name), value))
        self.read()  # This lets go of the values that the test left.

    def with_new_modules(self, before: _Values, after: _Values) -> _Values:
        """Adds the defaults of the modules that were imported since `before` was read."""
        result = _Values()
        for module in self.modules:
            for name, (_, entry) in module.entries.items():
                result[name] = before[name] if name in before else _default(entry)
        result.originals = before.originals
        return result


def register() -> None:
    modules = _AllModules()
    policy = Policy(keep=modules.with_new_modules, excuse=_written_by_torch, label="{key}")
    track("torch's config modules", modules.read, modules.write, policy)


def _written_by_torch(before: _Values, after: _Values) -> dict[str, Any]:
    return before | {name: after[name] for name in _WRITTEN_BY_TORCH if name in after}


def _flag_of(module: Any) -> tuple[Callable[[], object], Callable[[object], object]]:
    """Returns a getter and a setter for the flag that every write to `module` sets."""
    namespace = vars(module)
    if isinstance(flag := namespace.get("_hash_dirty_var"), ContextVar):
        return flag.get, flag.set
    if "_is_dirty" in namespace:
        return partial(namespace.get, "_is_dirty"), partial(namespace.__setitem__, "_is_dirty")
    return object, id  # No token is ever found again, so the module is read in full each time.


def _default(entry: Any) -> Any:
    """Returns the value that an entry has when no code has set it."""
    if entry.env_value_force is not _UNSET:
        return entry.env_value_force
    return entry.default if entry.env_value_default is _UNSET else entry.env_value_default


def _copy(value: Any) -> Any:
    """Copies containers at any depth, and shares all else: a copied pass would compare unequal."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return set(value) if isinstance(value, set) else value


def _refilled(original: Any, value: Any) -> Any:
    """Returns an object that equals `value`. That is `original`, if it is a container like it."""
    value = _copy(value)
    if not (isinstance(value, _CONTAINERS) and isinstance(original, type(value))):
        return value
    container: Any = original
    if not same(container, value):
        container.clear()
        (container.extend if isinstance(value, list) else container.update)(value)
    return container
