"""Walks sequences, mappings, named tuples and dataclasses down to their tensors and numbers."""

from __future__ import annotations

import dataclasses
import reprlib
from collections import UserString
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any

import torch

from .elements import compare_dense, compare_numbers
from .foreign import array_types, from_array, from_python, python_scalar
from .mismatch import Mismatch, differ
from .options import Bounds, Options
from .tensors import compare_tensors, dense, whole

_ATOMS = frozenset({bool, int, float, complex, str, bytes, range, type(None)})
_TEXT = (str, bytes, bytearray, memoryview, UserString)
_NUMBER = (int, float, complex)


def holds_array(*values: object) -> bool:
    """Whether a walk of `values` would meet a tensor or a numpy array."""
    arrays = array_types()
    pending: list[Iterable[object]] = [values]
    seen: dict[int, object] = {}  # Holds the values too, so that no id is used again.
    while pending:
        for value in pending.pop():
            if type(value) in _ATOMS or id(value) in seen:
                continue
            if isinstance(value, arrays):
                return True
            seen[id(value)] = value
            if isinstance(value, Mapping):
                pending.append(value.values())
            elif _is_sequence(value) or isinstance(value, ItemsView):
                pending.append(value)  # type: ignore[arg-type]
            elif (fields := _fields(value)) is not None:
                pending.append(fields.values())
    return False


def mismatches(actual: object, expected: object, options: Options) -> list[Mismatch]:
    return list(_Walk(options).compare(actual, expected, ""))


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence | ValuesView) and not isinstance(value, _TEXT)


def _fields(value: Any) -> dict[str, object] | None:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        compared = [field.name for field in dataclasses.fields(value) if field.compare]
        return {name: getattr(value, name) for name in compared}
    return None


@dataclasses.dataclass
class _Walk:
    options: Options
    bounds: Bounds | None = None
    """For Python numbers that stand against the elements of a tensor: that tensor's bounds."""
    entered: set[tuple[int, int]] = dataclasses.field(default_factory=set)

    def compare(self, actual: Any, expected: Any, path: str) -> Iterator[Mismatch]:
        actual, expected = python_scalar(actual), python_scalar(expected)
        arrays = array_types()
        if isinstance(actual, arrays) and isinstance(expected, arrays):
            yield from self._arrays(actual, expected, path)
        elif isinstance(actual, arrays) or isinstance(expected, arrays):
            yield from self._array_and_data(actual, expected, path)
        elif isinstance(actual, _NUMBER) and isinstance(expected, _NUMBER):
            yield from self._numbers(actual, expected, path)
        elif (pair := (id(actual), id(expected))) not in self.entered:  # Else it holds itself.
            self.entered.add(pair)
            yield from self._containers(actual, expected, path)
            self.entered.remove(pair)

    def _containers(self, actual: Any, expected: Any, path: str) -> Iterator[Mismatch]:
        if isinstance(actual, ItemsView) and isinstance(expected, ItemsView):
            actual, expected = dict(actual), dict(expected)
        actual_fields, expected_fields = _fields(actual), _fields(expected)
        if isinstance(actual, Mapping) and isinstance(expected, Mapping):
            missing = [key for key in expected if key not in actual]
            extra = [key for key in actual if key not in expected]
            for verb, keys in (("lacks the", missing), ("has the unexpected", extra)):
                if keys:
                    yield Mismatch(path, f"actual {verb} keys {reprlib.repr(keys)}")
            for key in filter(actual.__contains__, expected):
                yield from self.compare(actual[key], expected[key], f"{path}[{key!r}]")
        elif actual_fields is not None and expected_fields is not None:
            tuples = isinstance(actual, tuple) and isinstance(expected, tuple)
            if type(actual) is not type(expected) and not (
                tuples and list(actual_fields) == list(expected_fields)
            ):
                yield differ(path, "types", type(actual).__name__, type(expected).__name__)
                return
            for name, value in actual_fields.items():
                yield from self.compare(value, expected_fields[name], f"{path}.{name}")
        elif _is_sequence(actual) and _is_sequence(expected):
            if len(actual) != len(expected):
                yield differ(path, "lengths", len(actual), len(expected))
                return
            for index, (a, e) in enumerate(zip(actual, expected, strict=True)):
                yield from self.compare(a, e, f"{path}[{index}]")
        elif not (actual is expected or actual == expected):
            yield differ(path, "values", reprlib.repr(actual), reprlib.repr(expected))

    def _numbers(self, actual: complex, expected: complex, path: str) -> Iterator[Mismatch]:
        floats = not (isinstance(actual, int) and isinstance(expected, int))
        bounds = self.bounds or self.options.bounds(torch.float64 if floats else torch.int64)
        if isinstance(actual, bool) or isinstance(expected, bool):
            if actual != expected:
                yield differ(path, "values", actual, expected)
        elif found := compare_numbers(actual, expected, bounds, self.options.equal_nan):
            yield Mismatch(path, found)

    def _arrays(self, actual: Any, expected: Any, path: str) -> Iterator[Mismatch]:
        a, e = from_array(actual), from_array(expected)
        if a is not None and e is not None:
            yield from compare_tensors(a, e, self.options, path)
        elif tuple(actual.shape) != tuple(expected.shape):
            yield differ(path, "shapes", list(actual.shape), list(expected.shape))
        elif self.options.exact_dtype and _dtype_name(actual) != _dtype_name(expected):
            yield differ(path, "dtypes", actual.dtype, expected.dtype)
        else:
            yield from self.compare(actual.tolist(), expected.tolist(), path)

    def _array_and_data(self, actual: Any, expected: Any, path: str) -> Iterator[Mismatch]:
        """Python data has no dtype or device: its values count as they are, never cast to fit."""
        step = 1 if isinstance(actual, array_types()) else -1  # Puts the array first, and back.
        array, data = (actual, expected)[::step]
        tensor = from_array(array)
        if not (isinstance(data, _NUMBER) or _is_sequence(data)):
            # A matcher such as `mock.ANY` answers with a plain True.
            kind: Any = type(data)
            if kind.__eq__(data, array) is not True:
                yield differ(path, "types", type(actual).__name__, type(expected).__name__)
        elif tensor is None or tensor.is_nested:
            items = array.tolist() if tensor is None else tensor.unbind()
            first, second = (items, data)[::step]
            yield from self.compare(first, second, path)
        elif tensor.is_meta:
            if not self.options.values_only:
                yield Mismatch(path, "a meta tensor has no values to compare")
        else:
            yield from self._tensor_and_data(dense(whole(tensor)).cpu(), data, step, path)

    def _tensor_and_data(
        self, tensor: torch.Tensor, data: Any, step: int, path: str
    ) -> Iterator[Mismatch]:
        bounds = self.options.bounds(tensor.dtype)
        if (converted := from_python(data)) is not None:
            a, e = (tensor, converted)[::step]
            if a.shape != e.shape:
                yield differ(path, "shapes", list(a.shape), list(e.shape))
            elif found := compare_dense(a, e, bounds, self.options.equal_nan):
                yield Mismatch(path, found)
        else:  # Ragged, or holding tensors, or numbers that no dtype can: item by item.
            items = tensor.unbind() if tensor.dim() else tensor.item()
            first, second = (items, data)[::step]
            yield from dataclasses.replace(self, bounds=bounds).compare(first, second, path)


def _dtype_name(array: Any) -> str:
    """Text arrays of different widths hold the same kind of thing."""
    if getattr(array.dtype, "kind", None) in ("U", "S"):
        return str(array.dtype.kind)
    return str(array.dtype).removeprefix("torch.")
