"""Finds and replaces the tensors in tuples, lists, mappings and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

import torch

T = TypeVar("T")


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything that is no container, with its path: `[0]['x'].weight`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    elif _is_record(value):
        for field in dataclasses.fields(value):
            yield from leaves(getattr(value, field.name), f"{path}.{field.name}")
    else:
        yield path, value


def tensors_in(value: Any) -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(value) if isinstance(leaf, torch.Tensor)}


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return _rebuild(value, map(change, tensors_in(value).values()))


def replace_tensors(value: T, by_path: Mapping[str, torch.Tensor]) -> T:
    """A tensor whose path is not given stays."""
    tensors = (by_path.get(path, old) for path, old in tensors_in(value).items())
    return cast(T, _rebuild(value, tensors))


def copy_tensors(value: T) -> T:
    """Detached copies, with the strides, offsets and shared storage that `clone` would drop."""
    detached = {path: tensor.detach() for path, tensor in tensors_in(value).items()}
    return replace_tensors(value, copy.deepcopy(detached))


def _rebuild(value: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return next(tensors)
    if not tensors_in(value):
        return value
    if isinstance(value, Mapping):
        return {key: _rebuild(item, tensors) for key, item in value.items()}
    if isinstance(value, tuple | list):
        make: Callable[[Iterable[Any]], Any] = getattr(value, "_make", type(value))
        return make([_rebuild(item, tensors) for item in value])
    record = copy.copy(value)
    for field in dataclasses.fields(value):
        object.__setattr__(record, field.name, _rebuild(getattr(value, field.name), tensors))
    return record


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
