"""Builds a value again with other tensors in it. Types, cycles and shared parts are kept."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections import Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import torch

from .._base.errors import UsageError
from . import registry
from .foreign import array_types
from .parts import ATOMS, CONTEXT, Kind, Opened, attributes, has_native_state
from .reach import Survey
from .walk import look_into, members, tensors_in

T = TypeVar("T")

_BUILT_IN = (list, tuple, dict, OrderedDict, defaultdict, Counter, deque)
_FILLABLE = (dict, list, deque, UserDict, UserList)


def independent_copy(value: T) -> T:
    """Returns a copy of `value` that no later change to its containers or tensors can reach.

    Lists, mappings, sets, arrays, generators and objects that hold tensors are copied. Tensors are
    detached. Modules, functions and objects without tensors are shared with the original.
    """
    memo: dict[int, Any] = {}

    def change(leaf: Any) -> Any:
        return copy.copy(leaf) if type(leaf) in (set, bytearray) else _copy_of_leaf(leaf, memo)

    return cast(T, _Builder(_once_each(change), every_container=True).build(value))


def copy_tensors(value: T) -> T:
    """As `independent_copy`, but a container with no tensor in it is shared with the original."""
    memo: dict[int, Any] = {}
    return cast(T, _Builder(_once_each(lambda leaf: _copy_of_leaf(leaf, memo))).build(value))


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Puts `change(tensor)` in each tensor's place. A tensor that recurs is changed once."""
    changed = _once_each(lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf)
    return _Builder(changed).build(value)


def replace_tensors(value: T, by_path: Mapping[str, torch.Tensor]) -> T:
    """Puts the given tensors at their paths, which are those of `tensors_in`. The others stay."""
    listed = tensors_in(value)
    first = {id(old): by_path.get(path, old) for path, old in reversed(listed.items())}

    def change(path: str, leaf: Any) -> Any:
        return by_path.get(path, leaf) if path in listed else first.get(id(leaf), leaf)

    return cast(T, _Builder(change).build(value))


def copy_of_tensor(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    """Copies a leaf tensor with the strides and offset that `clone` would drop.

    Tensors that share memory still do if they are copied with the same `memo`.
    """
    if tensor.layout == torch.strided and not tensor.is_nested:
        with contextlib.suppress(RuntimeError):  # Some subclasses cannot be deep-copied.
            return copy.deepcopy(tensor, memo)
    copied = tensor.detach().clone()
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copied, tensor.requires_grad)
    return copied.requires_grad_(tensor.requires_grad)


def _copy_of_leaf(leaf: Any, memo: dict[int, Any]) -> Any:
    if isinstance(leaf, torch.Tensor):
        detached = leaf.detach()
        memo.setdefault(id(memo), []).append(detached)  # So that its id is not used again.
        copied = copy_of_tensor(detached, memo)
        for name, part in attributes(leaf).items() if type(copied) is type(leaf) else ():
            if not hasattr(copied, name) and not name.startswith("_"):  # `detach` drops these.
                setattr(copied, name, part)
        return copied
    is_copied = isinstance(leaf, (*array_types(), torch.Generator))
    return copy.deepcopy(leaf) if is_copied else leaf


def _once_each(change: Callable[[Any], Any]) -> Callable[[str, Any], Any]:
    done: dict[int, tuple[Any, Any]] = {}

    def changed(path: str, leaf: Any) -> Any:
        if id(leaf) not in done:
            done[id(leaf)] = leaf, change(leaf)
        return done[id(leaf)][1]

    return changed


class _Builder:
    def __init__(self, change: Callable[[str, Any], Any], every_container: bool = False) -> None:
        self._change, self._every_container = change, every_container
        self._built: dict[int, tuple[Any, Any]] = {}
        self._entries: Counter[int] = Counter()
        self._survey = Survey()

    def build(self, value: Any, path: str = "", in_object: bool = False) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) in self._built:
            return self._built[id(value)][1]
        survey = self._survey
        if (opened := look_into(value, in_object, survey)) is None:
            return self._change(path, value)
        if not ((self._every_container and type(value) in _BUILT_IN) or survey.holds(value)):
            return value
        # A mutable value is made before its parts, so that a part can refer back to it.
        if (blank := _blank(value, opened)) is not None:
            self._built[id(value)] = value, blank
        self._entries[id(value)] += 1
        if self._entries[id(value)] > len(self._built) + 1:
            raise UsageError(f"A {type(value).__name__} that holds itself cannot be copied.")
        inside = in_object or opened.kind is Kind.OBJECT
        new = {
            step: self.build(part, path + step, inside)
            for step, part in members(opened, survey).items()
        }
        if blank is not None:
            refill(blank, opened, new, survey)
        elif id(value) not in self._built:
            self._built[id(value)] = value, _made(value, opened, new, survey)
        return self._built[id(value)][1]


def _blank(value: Any, opened: Opened) -> Any:
    """Returns a new value of the same type, for `refill`, or `None` if the type is immutable."""
    cls = type(value)
    if opened.kind is Kind.REGISTERED or isinstance(value, functools.partial):
        return None
    if opened.kind in (Kind.SEQUENCE, Kind.MAPPING) and not isinstance(value, _FILLABLE):
        return None
    blank: Any
    base: Any
    if isinstance(value, deque):
        deque.__init__(blank := deque.__new__(cls), (), value.maxlen)
    elif base := next((b for b in (dict, list, SimpleNamespace) if issubclass(cls, b)), None):
        blank = base.__new__(cls)
    else:
        blank = copy.copy(value) if has_native_state(cls) else object.__new__(cls)
    if isinstance(value, defaultdict):
        blank.default_factory = value.default_factory
    if isinstance(value, dict) and getattr(value, "__dict__", None) is value:
        object.__setattr__(blank, "__dict__", blank)  # Its items are its attributes.
    else:
        _set_attributes(blank, {f".{name}": part for name, part in attributes(value).items()})
    if isinstance(value, UserDict | UserList):
        blank.data = type(value.data)()
    return blank


def refill(target: Any, opened: Opened, new: Mapping[str, Any], survey: Survey) -> None:
    """Makes a mutable value hold `new`, which has the steps of `members(opened)` in their order.

    It goes past the methods of a subclass, which may refuse a change or have effects of their own.
    """
    keys, parts = _keys_and_parts(opened, new, survey)
    store = target.data if isinstance(target, UserDict | UserList) else target
    base: Any = next(
        (cls for cls in (OrderedDict, dict, list, deque) if isinstance(store, cls)), None
    )
    if opened.kind is Kind.MAPPING:
        base.clear(store)
        for key, part in zip(keys, parts, strict=True):
            base.__setitem__(store, key, part)
    elif opened.kind is Kind.SEQUENCE:
        base.clear(store)
        base.extend(store, parts)
    else:
        _set_attributes(target, dict(zip(keys, parts, strict=True)))
    if getattr(target, "__dict__", None) is not target:
        _set_attributes(target, _extras(opened, parts, new))


def _made(value: Any, opened: Opened, new: Mapping[str, Any], survey: Survey) -> Any:
    """Builds an immutable value. A container that cannot be built becomes a list or a dict."""
    keys, parts = _keys_and_parts(opened, new, survey)
    cls = type(value)
    if opened.kind is Kind.REGISTERED:
        children = parts[:-1] if CONTEXT in new else parts
        return registry.unflatten(value, children, new.get(CONTEXT))
    if isinstance(value, functools.partial):
        return cls(parts[0], *parts[1], **parts[2])
    if isinstance(value, tuple):
        try:
            made = tuple.__new__(cls, parts)
        except TypeError:  # It is defined in C, as the results of `torch.max` are.
            return cls(parts)
        _set_attributes(made, _extras(opened, parts, new))
        return made
    plain = dict(zip(keys, parts, strict=True)) if opened.kind is Kind.MAPPING else parts
    with contextlib.suppress(Exception):
        made = cls(plain)
        if len(made) == len(keys) and all(made[key] is plain[key] for key in keys):
            _set_attributes(made, _extras(opened, parts, new))
            return made
    return plain


def _keys_and_parts(
    opened: Opened, new: Mapping[str, Any], survey: Survey
) -> tuple[list[Any], list[Any]]:
    each: Iterator[Any] = iter(new.values())
    is_a_mapping = opened.kind is Kind.MAPPING
    pairs = [
        (next(each) if is_a_mapping and survey.reaches(key) else key, next(each))
        for key in opened.keys
    ]
    return [key for key, _ in pairs], [part for _, part in pairs]


def _extras(opened: Opened, parts: list[Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """An attribute that was a second name for a part is a second name for the new part."""
    if not opened.extras:
        return {}
    twins = dict(zip(map(id, opened.parts), parts, strict=True))
    return {step: new.get(step, twins.get(id(old), old)) for step, old in opened.extras.items()}


def _set_attributes(target: Any, by_step: Mapping[str, Any]) -> None:
    for step, part in by_step.items():
        descriptor = getattr(type(target), step[1:], None) if hasattr(target, "__dict__") else None
        if isinstance(descriptor, property) and descriptor.fset is None:
            vars(target)[step[1:]] = part
        else:
            object.__setattr__(target, step[1:], part)
