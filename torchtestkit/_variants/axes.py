"""Defines the marks that multiply a test into variants, along an `Axis`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._base.errors import UsageError
from .attach import Mark
from .names import identifier, stable_text

Choice = tuple[str, Mapping[str, Any]]
"""A choice is one step along an axis: what it adds to the id, and the values that it sets."""

MARKS_OF = "marks of "
"""A choice keeps the marks of its `pytest.param` under a key that begins so."""


@dataclass(frozen=True)
class Axis:
    label: str
    size: int
    choices: Callable[[], Iterable[Choice]]
    """Choices are made lazily, so a test too large to expand is refused before any work."""


def axis_over(field: str, values: Sequence[Any], suffix: Callable[[Any], str]) -> Axis:
    """Returns an axis over one field of `Variant`."""
    return Axis(field, len(values), lambda: [(suffix(value), {field: value}) for value in values])


@dataclass(eq=False)
class Parametrize(Mark):
    names: tuple[str, ...]
    values: Sequence[Any]
    ids: Sequence[str | None] | Callable[[Any], str | None] | None

    def axis(self, devices: Sequence[str | None] = ()) -> Axis:
        """`devices` are the test's device types, for a subclass whose values depend on them."""
        return Axis(",".join(self.names), len(self.values), self._choices)

    def _choices(self) -> Iterable[Choice]:
        for index, value in enumerate(self.values):
            params = dict(zip(self.names, value if self.names[1:] else (value,), strict=True))
            if (given := self._given_id(index, value)) is not None:
                text = f"_{'_'.join(self.names)}_{given}"
            else:
                text = "".join(
                    f"_{name}_{index if (label := stable_text(param)) is None else label}"
                    for name, param in params.items()
                )
            yield identifier(text), params

    def _given_id(self, index: int, value: object) -> str | None:
        if not callable(self.ids):
            return self.ids[index] if self.ids else None
        try:
            return self.ids(value)
        except Exception as error:
            raise UsageError(f"ids= raised {error!r} when it was given {value!r}.") from None


@dataclass(eq=False)
class PytestParametrize(Parametrize):
    """Stands for `pytest.mark.parametrize` on a kit class, which pytest itself would ignore."""

    marks: Sequence[tuple[Any, ...]]
    """These are the marks of each value's `pytest.param`."""

    def _choices(self) -> Iterable[Choice]:
        choices = list(super()._choices())
        uses = Counter(text for text, _ in choices)
        for index, (text, params) in enumerate(choices):
            # pytest too tells equal ids apart by a number.
            unique = text if uses[text] == 1 else f"{text}_{index}"
            yield unique, {**params, MARKS_OF + self.names[0]: self.marks[index]}


@dataclass(eq=False)
class Dtypes(Mark):
    everywhere: tuple[torch.dtype, ...]
    by_device: Mapping[str, tuple[torch.dtype, ...]]

    def axis(self, device: str | None) -> Axis:
        dtypes = self.by_device.get(device or "", self.everywhere)
        return axis_over("dtype", dtypes, lambda dtype: f"_{stable_text(dtype)}")

    def devices_named(self) -> Sequence[str]:
        return tuple(self.by_device)


@dataclass(eq=False)
class Devices(Mark):
    types: tuple[str, ...]

    def devices_named(self) -> Sequence[str]:
        return self.types


@dataclass(eq=False)
class WorldSizes(Mark):
    sizes: tuple[int, ...]

    def axis(self) -> Axis:
        return axis_over("world_size", self.sizes, "_ws{}".format)


@dataclass(eq=False)
class Compilation(Mark):
    """Stands for `@always_compile`, or for `@never_compile` with its reason."""

    always: bool
    reason: str = ""
