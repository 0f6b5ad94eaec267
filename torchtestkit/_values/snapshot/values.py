"""Writes out any value, by giving each of its parts to the writer for that kind of part."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from ..._base.errors import UsageError
from ..foreign import array_types, from_array, python_scalar
from ..outlines import outline
from ..parts import Kind, Opened, is_equal_by_identity
from ..reach import Survey, reaches_array
from ..walk import extras_that_count, look_into, members
from .graphs import graph_text
from .modules import module_text
from .reprs import repr_tells_all
from .tensors import DIGITS, number_text, tensor_text
from .text import bracketed, without_addresses


def snapshot(value: Any, *, digits: int | None = None, values: bool = True) -> str:
    """Returns text for `assertExpectedInline` that is the same on every device.

    Args:
        value: A tensor, a module, an FX graph, or a container or an object that holds some.
        digits: How many significant digits numbers keep. The default is 4, or fewer in a dtype
            that has fewer.
        values: If false, a tensor shows only its dtype and shape.

    Example:
        self.assertExpectedInline(snapshot(torch.ones(2)), "float32[2] [1.0, 1.0]")
    """
    if digits is not None and not (type(digits) is int and 1 <= digits <= 17):
        raise UsageError(f"snapshot() got digits={digits!r}. Write an integer from 1 to 17.")
    return _Writer(digits, values).text(value, False)


@dataclasses.dataclass
class _Writer:
    digits: int | None
    values: bool
    inside: list[int] = dataclasses.field(default_factory=list)
    """The ids of the containers that are being written."""
    written_once: dict[int, object] = dataclasses.field(default_factory=dict)
    """Objects on a cycle. Writing those again wherever they recur could take forever."""
    on_a_cycle: set[int] = dataclasses.field(default_factory=set)
    survey: Survey = dataclasses.field(default_factory=Survey)

    def text(self, value: Any, in_object: bool) -> str:
        value = python_scalar(value)
        if isinstance(value, array_types()):
            if (tensor := from_array(value)) is None:
                return self.text(value.tolist(), in_object)  # type: ignore[attr-defined]
            return tensor_text(tensor, self.digits) if self.values else outline(tensor)
        if isinstance(graph := _graph_of(value), torch.fx.Graph):
            return graph_text(graph)
        if isinstance(value, torch.nn.Module):
            return module_text(value)
        if isinstance(value, float | complex):
            return number_text(value, self.digits or DIGITS)
        if isinstance(value, torch.device):
            return "device"
        if isinstance(value, set | frozenset):
            return bracketed("set(", sorted(self.text(item, in_object) for item in value), ")")
        if id(value) in self.inside:
            self.on_a_cycle.update(self.inside)
        if id(value) in self.inside or id(value) in self.written_once:
            return "..."
        opened = look_into(value, in_object, self.survey)
        if opened is None or self._is_written_by_repr(value, opened):
            return _repr(value, in_object)
        self.inside.append(id(value))
        text = self._container(value, opened, in_object or opened.kind is Kind.OBJECT)
        if self.inside.pop() in self.on_a_cycle and opened.kind is Kind.OBJECT:
            self.written_once[id(value)] = value
        return text

    def _is_written_by_repr(self, value: Any, opened: Opened) -> bool:
        """A type that is no common container keeps its `repr`, if that leaves nothing out."""
        if isinstance(value, list | tuple | Mapping) or opened.kind is Kind.DATACLASS:
            return False
        if self.survey.holds(value):
            return self.values and repr_tells_all(value)
        return repr(value) == without_addresses(repr(value))

    def _container(self, value: Any, opened: Opened, in_object: bool) -> str:
        def named(parts: Mapping[str, Any]) -> list[str]:
            return [f"{k.removeprefix('.')}={self.text(v, in_object)}" for k, v in parts.items()]

        name = type(value).__name__
        if (fields := _fields(value)) is not None:
            shown = {field: getattr(value, field) for field in fields}
            has_no_eq = is_equal_by_identity(type(value))
            extras = extras_that_count(opened, self.survey) if has_no_eq else {}
            return bracketed(f"{name}(", named(shown | extras), ")")
        if opened.kind not in (Kind.MAPPING, Kind.SEQUENCE):
            return bracketed(f"{name}(", named(members(opened, self.survey)), ")")
        items = [self.text(part, in_object) for part in opened.parts]
        if opened.kind is Kind.MAPPING:
            keys = (self.text(key, in_object) for key in opened.keys)
            opening, closing = "{", "}"
            items = [f"{key}: {item}" for key, item in zip(keys, items, strict=True)]
        elif isinstance(value, list | tuple):
            opening, closing = ("[", "]") if isinstance(value, list) else ("(", ")")
        else:
            opening, closing = f"{name}([", "])"
        return bracketed(opening, items + named(extras_that_count(opened, self.survey)), closing)


def _repr(value: Any, in_object: bool) -> str:
    """Writes a value that has no parts. In an object, a handle such as a lock shows its type."""
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    if (text := repr(value)) == without_addresses(text):
        return text
    if in_object and not reaches_array(value):
        return f"<{type(value).__name__}>"
    raise UsageError(
        f"snapshot() got a {type(value).__name__}, whose repr shows an address and not "
        "what it holds. Pass what it holds, as in snapshot(vars(x)) or snapshot(list(x))."
    )


def _graph_of(value: object) -> object:
    has_graph = isinstance(value, torch.fx.GraphModule | torch.export.ExportedProgram)
    return value.graph if has_graph else value  # type: ignore[attr-defined]


def _fields(value: Any) -> list[str] | None:
    """Returns the names under which a dataclass or a named tuple shows its parts."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value) if field.repr]
    # This also covers the tuples that `torch.max` and its kin return.
    names = getattr(value, "__match_args__", None) if isinstance(value, tuple) else None
    return list(names) if names else None
