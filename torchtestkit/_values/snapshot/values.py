"""Walks a value, and gives each part to the writer for its kind."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from ..._base.errors import UsageError
from ..compare.foreign import array_types, from_array, python_scalar
from .graphs import graph_text
from .modules import module_text
from .tensors import DIGITS, number_text, tensor_text
from .text import bracketed, outline, without_addresses


def snapshot(value: Any, *, digits: int | None = None, values: bool = True) -> str:
    """Text for `assertExpectedInline`: of tensors, modules, FX graphs, and containers of them.

    It names no device. Numbers keep `digits` significant digits: 4, or fewer in a dtype that has
    fewer. With `values=False`, a tensor shows only its dtype and shape.
    """
    if digits is not None and not (type(digits) is int and 1 <= digits <= 17):
        raise UsageError(f"snapshot() got digits={digits!r}. Write an integer from 1 to 17.")
    return _Writer(digits, values).text(value, ())


@dataclasses.dataclass(frozen=True)
class _Writer:
    digits: int | None
    values: bool

    def text(self, value: Any, inside: tuple[int, ...]) -> str:
        value = python_scalar(value)
        if isinstance(value, array_types()):
            if (tensor := from_array(value)) is None:
                return self.text(value.tolist(), inside)  # type: ignore[attr-defined]
            return tensor_text(tensor, self.digits) if self.values else outline(tensor)
        if isinstance(graph := _graph_of(value), torch.fx.Graph):
            return graph_text(graph)
        if isinstance(value, torch.nn.Module):
            return module_text(value)
        if isinstance(value, float | complex):
            return number_text(value, self.digits or DIGITS)
        if isinstance(value, torch.device):
            return "device"
        return "..." if id(value) in inside else self._container(value, (*inside, id(value)))

    def _container(self, value: Any, inside: tuple[int, ...]) -> str:
        if (fields := _fields(value)) is not None:
            items = [f"{name}={self.text(getattr(value, name), inside)}" for name in fields]
            return bracketed(f"{type(value).__name__}(", items, ")")
        if isinstance(value, Mapping):
            items = [f"{self.text(k, inside)}: {self.text(v, inside)}" for k, v in value.items()]
            return bracketed("{", items, "}")
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.text(item, inside) for item in value]
            if isinstance(value, set | frozenset):
                return bracketed("set(", sorted(items), ")")
            opening, closing = ("[", "]") if isinstance(value, list) else ("(", ")")
            return bracketed(opening, items, closing)
        text = repr(value)
        if callable(value) and hasattr(value, "__name__"):
            return str(value.__name__)
        if text != without_addresses(text):
            raise UsageError(
                f"snapshot() got a {type(value).__name__}, whose repr shows an address and not "
                "what it holds. Pass what it holds, as in snapshot(vars(x)) or snapshot(list(x))."
            )
        return text


def _graph_of(value: object) -> object:
    has_graph = isinstance(value, torch.fx.GraphModule | torch.export.ExportedProgram)
    return value.graph if has_graph else value  # type: ignore[attr-defined]


def _fields(value: Any) -> list[str] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in dataclasses.fields(value) if field.repr]
    # Named tuples, and those that `torch.max` and its kin return.
    names = getattr(value, "__match_args__", None) if isinstance(value, tuple) else None
    return list(names) if names else None
