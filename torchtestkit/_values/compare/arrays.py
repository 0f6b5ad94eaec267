"""Compares a tensor or a numpy array with another, or with Python's numbers and lists."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ..foreign import array_types, from_array, from_python
from ..parts import (
    Kind,
    attributes,
    is_iterator,
    open_value,
)
from ..plain import dense, is_wrapper, whole
from ..reach import holds_array
from .elements import compare_dense
from .leaves import iterator_advice
from .mismatch import Mismatch, differ, unseen
from .options import Options
from .pair import NUMBER, Pair, Steps
from .tensors import compare_tensors


def compare_arrays(pair: Pair, options: Options) -> Steps:
    actual, expected, path = pair.actual, pair.expected, pair.path
    a, e = from_array(actual), from_array(expected)
    if a is not None and e is not None:
        yield from compare_tensors(a, e, options, path)
        # A subclass may keep further tensors in attributes, such as the scales of its values.
        cls = type(a)
        if cls is type(e) and not (cls.__module__.partition(".")[0] == "torch" or is_wrapper(a)):
            ours, theirs = attributes(a), attributes(e)
            for name in filter(ours.__contains__, theirs):
                if holds_array(ours[name], theirs[name]):
                    yield pair.strictly().below(f".{name}", ours[name], theirs[name])
    elif tuple(actual.shape) != tuple(expected.shape):
        yield differ(path, "shapes", list(actual.shape), list(expected.shape))
    elif options.exact_dtype and _dtype_name(actual) != _dtype_name(expected):
        yield differ(path, "dtypes", actual.dtype, expected.dtype)
    else:
        yield pair.below("", actual.tolist(), expected.tolist())


def compare_array_and_data(pair: Pair, options: Options) -> Steps:
    """Python data has no dtype or device: its values count as they are, never cast to fit."""
    order = 1 if isinstance(pair.actual, array_types()) else -1  # Puts the array first, and back.
    array, data = (pair.actual, pair.expected)[::order]
    tensor, opened = from_array(array), open_value(data)
    if is_iterator(data):
        yield unseen(pair.path, iterator_advice(data))
    elif not (isinstance(data, (*NUMBER, range)) or (opened and opened.kind is Kind.SEQUENCE)):
        # A matcher such as `mock.ANY` answers with a plain True.
        kind: Any = type(data)
        if kind.__eq__(data, array) is not True:
            yield differ(pair.path, "types", *(type(x).__name__ for x in (array, data)[::order]))
    elif isinstance(data, NUMBER) and array.ndim and pair.bounds is None:
        shape = "nested" if getattr(array, "is_nested", False) else list(array.shape)
        advice = f"a number equals only a 0-dim tensor. Write torch.full_like(x, {data!r})."
        yield replace(differ(pair.path, "shapes", *(shape, [])[::order]), advice=advice)
    elif tensor is None or tensor.is_nested:
        items = array.tolist() if tensor is None else tensor.unbind()
        yield replace(pair, strict=False).below("", *(items, data)[::order])
    elif not tensor.is_meta:
        yield from _tensor_and_data(whole(tensor), data, order, pair, options)
    elif not options.values_only:
        yield Mismatch(pair.path, "a meta tensor has no values to compare")


def _tensor_and_data(
    tensor: torch.Tensor, data: Any, order: int, pair: Pair, options: Options
) -> Steps:
    if (converted := from_python(data)) is not None and converted.shape != tensor.shape:
        yield differ(pair.path, "shapes", *(list(tensor.shape), list(converted.shape))[::order])
        return
    tensor = dense(tensor)
    bounds = options.bounds(tensor.dtype)
    if converted is None:  # It is ragged, or holds tensors, or numbers that no dtype can hold.
        items = tensor.unbind() if tensor.dim() else tensor.item()
        yield replace(pair, bounds=bounds, strict=False).below("", *(items, data)[::order])
        return
    a, e = (tensor, converted)[::order]
    if found := compare_dense(a, e, bounds, options.equal_nan):
        yield Mismatch(pair.path, found)


def _dtype_name(array: Any) -> str:
    """Text arrays of different widths hold the same kind of thing."""
    if getattr(array.dtype, "kind", None) in ("U", "S"):
        return str(array.dtype.kind)
    return str(array.dtype).removeprefix("torch.")
