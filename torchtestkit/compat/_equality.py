"""The lenient comparison that migrated tests were written against.

This file decides what is compared with what, and how closely, by the rules of PyTorch's own
`TestCase`. The kit's code then compares the numbers.
"""

from __future__ import annotations

import sys
import unittest
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._values.compare.elements import compare_numbers
from .._values.compare.mismatch import Mismatch, differ
from .._values.compare.options import Bounds, Options
from .._values.compare.tensors import compare_tensors
from .._values.foreign import array_types, from_array, python_scalar
from .._values.plain import dense
from .._variants.rules import torch_matches

_SEQUENCES: tuple[type, ...] = (
    *(Sequence, nn.Sequential, nn.ModuleList, nn.ParameterList),
    *(torch.ScriptList, torch.utils.data.Subset),
)
_MAPPINGS: tuple[type, ...] = (Mapping, nn.ModuleDict, nn.ParameterDict, torch.ScriptDict)
_NUMBERS = (int, float, complex)


@dataclass(frozen=True)
class Leniency:
    """The arguments of one call to the lenient `assertEqual`."""

    atol: float | None
    rtol: float | None
    floors: Bounds
    """The test's `precision` and `rel_tol`, which loosen even a tolerance that is given."""
    defaults: Options
    equal_nan: bool
    exact_dtype: bool
    exact_device: bool
    exact_layout: bool
    exact_stride: bool

    def mismatches(self, x: Any, y: Any) -> list[Mismatch]:
        """Returns all that differs between the two arguments."""
        if all(map(_is_distributed, (x, y))) and _layouts_count():
            first, second = ((each.device_mesh, each.placements) for each in (x, y))
            if first != second:
                return [differ("", "meshes or placements", first, second)]
            x, y = x.to_local(), y.to_local()
        x, y = map(_unbound, _as_alike(x, y))
        return list(self._compare(x, y, ""))

    def _compare(self, x: Any, y: Any, path: str) -> Iterator[Mismatch]:
        if _is_sequence(x) and _is_sequence(y):
            if len(x) != len(y):
                yield differ(path, "lengths", len(x), len(y))
                return
            for index in range(len(x)):
                yield from self._compare(x[index], y[index], f"{path}[{index}]")
        elif isinstance(x, _MAPPINGS) and isinstance(y, _MAPPINGS):
            yield from self._mappings(x, y, path)
        elif x is None or y is None:
            if x is not y:
                yield differ(path, "values", x, y)
        elif isinstance(x, array_types()) and isinstance(y, array_types()):
            yield from self._tensors(_as_tensor(x), _as_tensor(y), path)
        elif _is_numeric(x) and _is_numeric(y):
            yield from self._numbers(python_scalar(x), python_scalar(y), path)
        elif isinstance(x, torch.TypedStorage) and isinstance(y, torch.TypedStorage):
            yield from self._tensors(_viewed(x), _viewed(y), path)
        else:
            yield from _objects(x, y, path)

    def _mappings(self, x: Any, y: Any, path: str) -> Iterator[Mismatch]:
        if set(x.keys()) != set(y.keys()):
            yield differ(path, "keys", list(x.keys()), list(y.keys()))
            return
        for key in x.keys():  # noqa: SIM118 (torch's own mappings iterate in other ways)
            yield from self._compare(x[key], y[key], f"{path}[{key!r}]")

    def _numbers(self, x: Any, y: Any, path: str) -> Iterator[Mismatch]:
        by_truth = isinstance(x, bool) or isinstance(y, bool)
        x, y = _only_element(x), _only_element(y)
        if by_truth:
            if bool(x) != bool(y):
                yield differ(path, "truth values", x, y)
            return
        # A Python float is held to float32's tolerance, whatever it came from.
        dtypes = [torch.int64 if isinstance(n, int) else torch.float32 for n in (x, y)]
        if found := compare_numbers(x, y, self._bounds(*dtypes), self.equal_nan):
            yield Mismatch(path, found)

    def _tensors(self, x: torch.Tensor, y: torch.Tensor, path: str) -> Iterator[Mismatch]:
        atol, rtol = self._bounds(*(torch.float32 if t.is_quantized else t.dtype for t in (x, y)))
        x, y = _shards(x, y)
        if x.is_quantized != y.is_quantized:
            yield differ(path, "dtypes", x.dtype, y.dtype)
            return
        both_strided = x.layout == y.layout == torch.strided
        if self.exact_stride and both_strided and x.shape == y.shape and x.stride() != y.stride():
            yield differ(path, "strides", x.stride(), y.stride())
            return
        if not self.exact_layout and x.layout != y.layout:
            x, y = dense(x), dense(y)
        if not self.exact_device and x.is_meta != y.is_meta:
            x, y = x.to("meta"), y.to("meta")
        if not self.exact_dtype and x.dtype != y.dtype and not x.is_quantized:
            common = torch.promote_types(_promotable(x.dtype), _promotable(y.dtype))
            x, y = x.to(common), y.to(common)
        options = Options(atol, rtol, self.equal_nan, self.exact_dtype, self.exact_device)
        yield from compare_tensors(x, y, options, path)

    def _bounds(self, *dtypes: torch.dtype) -> Bounds:
        if self.atol is None and self.rtol is None:
            atol, rtol = self.defaults.bounds(*dtypes)
        elif self.atol is None or self.rtol is None:
            raise ValueError("assertEqual takes atol and rtol together. Give both, or neither.")
        else:
            atol, rtol = self.atol, self.rtol
        return max(atol, self.floors[0]), max(rtol, self.floors[1])


def _as_alike(x: Any, y: Any) -> tuple[Any, Any]:
    """Makes the conversions that apply to the two arguments, and to nothing inside them."""
    if any(isinstance(v, array_types()) and from_array(v) is None for v in (x, y)):
        x, y = (v.tolist() if isinstance(v, array_types()) else list(v) for v in (x, y))  # type: ignore[attr-defined]
    elif isinstance(x, torch.Tensor) and isinstance(y, Sequence):
        y = torch.as_tensor(y, dtype=x.dtype, device=x.device)
    elif isinstance(y, torch.Tensor) and isinstance(x, Sequence):
        x = torch.as_tensor(x, dtype=y.dtype, device=y.device)
    return x, y


def _unbound(value: Any) -> Any:
    is_ragged = isinstance(value, torch.Tensor) and value.is_nested
    return value.unbind() if is_ragged and value.layout == torch.strided else value


def _is_sequence(value: object) -> bool:
    return isinstance(value, _SEQUENCES) and not isinstance(value, str)


def _is_numeric(value: object) -> bool:
    return isinstance(python_scalar(value), (*_NUMBERS, *array_types()))


def _only_element(value: Any) -> Any:
    if isinstance(value, _NUMBERS):
        return value
    if any(size != 1 for size in value.shape):
        raise ValueError(
            f"assertEqual cannot compare a number with values of shape {list(value.shape)}. "
            "Write torch.full_like(tensor, number)."
        )
    return value.item()


def _as_tensor(array: Any) -> torch.Tensor:
    if (tensor := from_array(array)) is None:
        raise ValueError(f"assertEqual cannot compare arrays of {array.dtype} inside a container.")
    return tensor


def _viewed(storage: Any) -> torch.Tensor:
    dtype = {torch.qint8: torch.int8, torch.qint32: torch.int32}.get(storage.dtype, storage.dtype)
    dtype = torch.uint8 if "quint" in str(dtype) else dtype
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage.untyped())


def _promotable(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype in (torch.uint16, torch.uint32, torch.uint64) else dtype


def _is_distributed(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def _layouts_count() -> bool:
    """Says whether the installed torch's own comparison insists on equal placements."""
    return torch_matches(">=2.13")


def _shards(x: Any, y: Any) -> tuple[Any, Any]:
    """Returns the local shards of two DTensors that are laid out alike.

    Gathering them would be a collective, and a migrated test may compare on some ranks alone.
    """
    if _is_distributed(x) != _is_distributed(y):
        raise TypeError(
            "assertEqual got a DTensor and a plain tensor. Compare its full_tensor() or to_local()."
        )
    if not _is_distributed(x) or any(placement.is_partial() for placement in x.placements):
        return x, y
    alike = (x.shape, x.device_mesh, x.placements) == (y.shape, y.device_mesh, y.placements)
    return (x.to_local(), y.to_local()) if alike else (x, y)


def _objects(x: object, y: object, path: str) -> Iterator[Mismatch]:
    plain = unittest.TestCase()
    plain.maxDiff = None
    try:
        plain.assertEqual(x, y)
    except AssertionError as error:
        yield Mismatch(path, str(error))
