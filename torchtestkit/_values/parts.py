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
import weakref
from collections import UserDict, UserList, deque
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Generic

import torch

from . import registry
from .foreign import array_types
from .listing import CONTAINERS, TEXT, Listing, list_items

ATOMS = frozenset({bool, int, float, complex, str, bytes, range, type(None)})
CONTEXT = ".<pytree context>"
"""The step to what a registered type keeps beside its children."""

CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum)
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
    if cls in ATOMS or issubclass(cls, (*array_types(), *TEXT, *CODE)):
        return None
    if issubclass(cls, torch.nn.Module):
        return _open_module(value)
    if issubclass(cls, CONTAINERS) and (listing := items_of(value)):
        kind = Kind.MAPPING if issubclass(cls, Mapping) else Kind.SEQUENCE
        return Opened(kind, *listing, _beside_items(value, listing[1]))
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return _by_name(Kind.DATACLASS, {name: getattr(value, name) for name in names}, value)
    if flattened := registry.flatten(value):
        steps, children, context = flattened
        if context is not None:
            steps, children = [*steps, CONTEXT], [*children, context]
        return Opened(Kind.REGISTERED, steps, children)
    return _open_object(value)


def items_of(container: object) -> Listing | None:
    """Lists a sequence or a mapping. One that has no end gives `None`, and counts as an object."""
    return list_items(container, lambda value: flat(attributes(value)))


def is_endless(value: object) -> bool:
    """Says whether `value` is a sequence or a mapping whose items cannot all be listed."""
    cls = type(value)
    is_a_container = issubclass(cls, CONTAINERS) and not issubclass(cls, (*TEXT, range))
    return is_a_container and items_of(value) is None


def field_names(value: object) -> tuple[str, ...] | None:
    """Returns the names of a named tuple's items, and `None` for any other value."""
    return getattr(type(value), "_fields", None) if isinstance(value, tuple) else None


def is_iterator(value: object) -> bool:
    """Says whether reading `value` would use it up. A file is a handle, and does not count."""
    cls = type(value)
    return issubclass(cls, Iterator) and not (issubclass(cls, io.IOBase) or is_stand_in(value))


def is_stand_in(value: object) -> bool:
    """Says whether `value` is a mock or a weak proxy, which claim to be what they are not."""
    mock = getattr(sys.modules.get("unittest.mock"), "NonCallableMock", ())
    return type(value) in weakref.ProxyTypes or issubclass(type(value), mock)


def referent(value: Any) -> Any:
    """Returns what a live weak proxy stands for, and any other value as it is."""
    if type(value) in weakref.ProxyTypes:
        with contextlib.suppress(ReferenceError, AttributeError):
            return value.__repr__.__self__
    return value


def comes_from(cls: type, packages: tuple[str, ...]) -> bool:
    """Says whether the class or a base is defined in one of the packages, which end in a dot."""
    return any(f"{base.__module__}.".startswith(packages) for base in cls.__mro__)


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


def _beside_items(value: object, items: Sequence[Any]) -> dict[str, Any]:
    """Returns a container's attributes, but for those in which it keeps its items."""
    if comes_from(type(value), ("unittest.",)):
        return {}
    if not isinstance(value, _WITH_ITEMS_OF_THEIR_OWN):
        return _tensors_beside(value, items)
    store = "data" if isinstance(value, UserDict | UserList) else None
    return {f".{name}": part for name, part in attributes(value).items() if name != store}


def _tensors_beside(value: object, items: Sequence[Any]) -> dict[str, Any]:
    """Returns the attributes of a hand-written container that have tensors, and none of its items.

    An item may be a row of a stored tensor, or be put together from what is stored.
    """
    if not (own := attributes(value)):
        return {}
    shown = [x for x in flat(items) if type(x) not in ATOMS]
    shown += [x._base for x in shown if issubclass(type(x), torch.Tensor) and x._base is not None]
    known, found = set(map(id, shown)), {}
    for name, part in own.items():
        held = flat(part)
        tensors = [x for x in held if issubclass(type(x), torch.Tensor)]
        if tensors and known.isdisjoint(map(id, [*held, *(x._base for x in tensors)])):
            found[f".{name}"] = part
    return found


def flat(value: object) -> list[Any]:
    """Lists a value, and all that it holds through plain lists, tuples and dicts."""
    pending: list[Any] = [value]
    found: dict[int, Any] = {}
    while pending:
        if id(part := pending.pop()) not in found:
            found[id(part)] = part
            if type(part) in (list, tuple, dict):
                pending += part.values() if type(part) is dict else part
    return list(found.values())


def _open_object(value: Any) -> Opened | None:
    cls = type(value)
    if issubclass(cls, torch.optim.Optimizer):
        return _open_optimizer(value)
    if issubclass(cls, functools.partial):
        names = "func", "args", "keywords"
        return _by_name(Kind.OBJECT, {name: getattr(value, name) for name in names}, value)
    if is_iterator(value) or issubclass(cls, Set):
        return None
    if comes_from(cls, _MACHINERY) or is_stand_in(value):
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
