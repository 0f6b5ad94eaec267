"""Opens one level of a value. All assertions, snapshots and suites learn here what it holds."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import enum
import functools
import io
import sys
import types
from collections import UserDict, UserList, UserString, deque
from collections.abc import ItemsView, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any, Generic

import torch

from . import registry
from .foreign import array_types

ATOMS = frozenset({bool, int, float, complex, str, bytes, range, type(None)})
CONTEXT = ".<pytree context>"
"""The step to what a registered type keeps beside its children."""

_TEXT = (str, bytes, bytearray, memoryview, UserString)
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum)
_WITH_ITEMS_OF_THEIR_OWN = (dict, list, tuple, deque, UserDict, UserList)
# Objects from these packages are machinery. They may refer to tensors, but do not stand for them.
_MACHINERY = (
    *("unittest.", "logging.", "_pytest.", "torch._", "torch.autograd.", "torch.distributed."),
    *("torch.export.", "torch.fx.", "torch.jit.", "torch.library."),
)


class Kind(enum.Enum):
    SEQUENCE = enum.auto()
    MAPPING = enum.auto()
    DATACLASS = enum.auto()
    REGISTERED = enum.auto()
    """A type that torch's pytree registry knows, and that is none of the above."""
    OBJECT = enum.auto()
    """Any other object that has attributes or slots."""
    MODULE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Opened:
    """One level of a value."""

    kind: Kind
    keys: Sequence[Any]
    """A sequence's indices, a mapping's keys, or else the steps to the parts, such as `.weight`."""
    parts: Sequence[Any]
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The attributes that are not among the parts, by step. They count if they hold a tensor."""


def open_value(value: Any) -> Opened | None:
    """Returns what `value` holds, or `None` if it is a leaf, such as a tensor or a number."""
    cls = type(value)
    if cls is list or cls is tuple:
        return Opened(Kind.SEQUENCE, range(len(value)), value)
    if cls is dict:
        return Opened(Kind.MAPPING, list(value), list(value.values()))
    if cls in ATOMS or issubclass(cls, (*array_types(), *_TEXT, *_CODE)):
        return None
    if issubclass(cls, torch.nn.Module):
        return _open_module(value)
    if issubclass(cls, Mapping):
        keys = list(value.keys())
        return Opened(Kind.MAPPING, keys, [value[key] for key in keys], _beside_items(value))
    if issubclass(cls, Sequence | ValuesView | ItemsView):
        items = list(value)
        return Opened(Kind.SEQUENCE, range(len(items)), items, _beside_items(value))
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return _by_name(Kind.DATACLASS, {name: getattr(value, name) for name in names}, value)
    if flat := registry.flatten(value):
        steps, children, context = flat
        if context is not None:
            steps, children = [*steps, CONTEXT], [*children, context]
        return Opened(Kind.REGISTERED, steps, children)
    return _open_object(value)


def field_names(value: object) -> tuple[str, ...] | None:
    """Returns the names of a named tuple's items, and `None` for any other value."""
    return getattr(type(value), "_fields", None) if isinstance(value, tuple) else None


def is_iterator(value: object) -> bool:
    """Says whether reading `value` would use it up. A file is a handle, and does not count."""
    return issubclass(type(value), Iterator) and not isinstance(value, io.IOBase)


def attributes(value: object) -> dict[str, Any]:
    """Returns what an instance holds in its `__dict__` and its slots. No property is run."""
    found: dict[str, Any] = {}
    for cls in reversed(type(value).__mro__):
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # The slot is empty.
                    found[name] = slot.__get__(value)
    with contextlib.suppress(AttributeError):
        own = object.__getattribute__(value, "__dict__")
        found.update((name, part) for name, part in own.items() if isinstance(name, str))
    found.pop("__orig_class__", None)  # `Box[int](...)` leaves its annotation there.
    return found


def has_native_state(cls: type) -> bool:
    """Says whether instances keep state in C, so that their attributes do not tell it all."""
    return any(
        isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in cls.__mro__
        if base not in (object, Generic, types.SimpleNamespace, functools.partial)
    )


def is_equal_by_identity(cls: type) -> bool:
    """Says whether the class has no `__eq__` but that of `object`."""
    return all("__eq__" not in vars(base) for base in cls.__mro__[:-1])


def is_from_the_standard_library(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in sys.stdlib_module_names


def _by_name(kind: Kind, parts: Mapping[str, Any], value: object) -> Opened:
    extras = {f".{name}": part for name, part in attributes(value).items() if name not in parts}
    return Opened(kind, [f".{name}" for name in parts], list(parts.values()), extras)


def _beside_items(value: object) -> dict[str, Any]:
    """A hand-written container keeps its items in its attributes, which would then count twice."""
    if not isinstance(value, _WITH_ITEMS_OF_THEIR_OWN):
        return {}
    store = "data" if isinstance(value, UserDict | UserList) else None
    return {f".{name}": part for name, part in attributes(value).items() if name != store}


def _open_object(value: Any) -> Opened | None:
    cls = type(value)
    if issubclass(cls, torch.optim.Optimizer):
        return _open_optimizer(value)
    if issubclass(cls, functools.partial):
        names = "func", "args", "keywords"
        return _by_name(Kind.OBJECT, {name: getattr(value, name) for name in names}, value)
    if is_iterator(value) or issubclass(cls, Set):
        return None
    if any(f"{base.__module__}.".startswith(_MACHINERY) for base in cls.__mro__):
        return None
    parts = attributes(value)
    if issubclass(cls, torch.distributions.Transform) and cls.__name__ != "_InverseTransform":
        parts["_inv"] = None  # Its inverse is kept there from the first use on.
    if not parts and (has_native_state(cls) or not (cls.__dictoffset__ or _has_slots(cls))):
        return None
    return Opened(Kind.OBJECT, [f".{name}" for name in parts], list(parts.values()))


def _has_slots(cls: type) -> bool:
    return any(vars(base).get("__slots__") for base in cls.__mro__)


def _open_optimizer(optimizer: torch.optim.Optimizer) -> Opened:
    """Its state is put in the order of its parameters, whichever of them had a gradient first."""
    parts = {name: getattr(optimizer, name, None) for name in ("param_groups", "state", "defaults")}
    if isinstance(state := parts["state"], dict):
        parameters = [p for group in parts["param_groups"] or () for p in group["params"]]
        ordered = {key: state[key] for key in (*parameters, *state) if key in state}
        parts["state"] = state = copy.copy(state)
        state.clear()
        # Merely looking a parameter up leaves an empty entry.
        state.update((k, v) for k, v in ordered.items() if not (type(v) is dict and not v))
    return _by_name(Kind.OBJECT, parts, optimizer)


def _open_module(module: torch.nn.Module) -> Opened:
    parts = {
        **dict(module.named_parameters(recurse=False, remove_duplicate=False)),
        **dict(module.named_buffers(recurse=False, remove_duplicate=False)),
        **dict(module.named_children()),
    }
    # torch keeps hooks, graphs and FSDP's freed buffers in attributes, and those are not values.
    is_torchs = all(
        base is object or f"{base.__module__}.".startswith(("torch.", "typing.", "abc."))
        for base in type(module).__mro__
    )
    extras = {
        f".{name}": part
        for name, part in attributes(module).items()
        if isinstance(part, torch.Tensor)
        or not (is_torchs or name in _attributes_of_every_module() or name.startswith("__"))
    }
    return Opened(Kind.MODULE, [f".{name}" for name in parts], list(parts.values()), extras)


@functools.cache
def _attributes_of_every_module() -> frozenset[str]:
    return frozenset(vars(torch.nn.Module()))
