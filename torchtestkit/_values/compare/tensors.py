"""Compares two tensors of any layout or subclass."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from ..pieces import coalesced
from ..plain import PLAIN, is_wrapper, readings, unwrapped, whole
from .elements import compare_dense
from .mismatch import Mismatch, brief, differ, unseen
from .options import EXACT, Bounds, Options
from .quick import surely_close

_SMALL = 10_000  # Up to here, checking the attributes costs more than trying the fast path twice.
_INDICES = {
    torch.sparse_coo: ("indices",),
    torch.sparse_csr: ("crow_indices", "col_indices"),
    torch.sparse_bsr: ("crow_indices", "col_indices"),
    torch.sparse_csc: ("ccol_indices", "row_indices"),
    torch.sparse_bsc: ("ccol_indices", "row_indices"),
}
_WHOLE_BYTE_INTEGERS = {
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def compare_tensors(
    actual: torch.Tensor, expected: torch.Tensor, options: Options, path: str
) -> Iterator[Mismatch]:
    """Yields what differs between two tensors: their attributes, or else their numbers."""
    is_small = type(actual) in PLAIN and actual.numel() < _SMALL
    if is_small and surely_close(actual, expected, options.bounds(actual.dtype)):
        return
    actual, expected = whole(actual), whole(expected)
    if mismatch := _compare_attributes(actual, expected, options, path):
        yield mismatch
    elif actual.is_meta or expected.is_meta:
        return
    elif actual.is_nested:
        for index, (a, e) in enumerate(zip(actual.unbind(), expected.unbind(), strict=True)):
            yield from compare_tensors(a, e, options, f"{path}[{index}]")
    elif is_wrapper(actual) or is_wrapper(expected):
        yield from _compare_wrappers(actual, expected, options, path)
    elif actual.layout in _INDICES and not options.values_only:
        yield from _compare_sparse(actual, expected, options, path)
    else:
        yield from _compare_values(
            actual, expected, _bounds(actual, expected, options), options, path
        )


def _bounds(actual: torch.Tensor, expected: torch.Tensor, options: Options) -> Bounds:
    return options.bounds(
        *(torch.float32 if x.is_quantized else x.dtype for x in (actual, expected))
    )


def _compare_wrappers(
    actual: torch.Tensor, expected: torch.Tensor, options: Options, path: str
) -> Iterator[Mismatch]:
    """Compares subclasses by the numbers that they stand for, or else by what they hold."""
    a, e = readings(actual), readings(expected)
    if a.keys() == e.keys() == {""}:
        yield from _compare_values(a[""], e[""], _bounds(actual, expected, options), options, path)
        return
    if type(actual) is not type(expected):
        # A subclass that runs several tensors side by side matches a plain one if each does.
        parts = [*a.values(), *e.values()]
        if not ("" in a or "" in e) or len({(part.shape, part.dtype) for part in parts}) > 1:
            kinds = f"a {type(actual).__name__} and a {type(expected).__name__}"
            yield unseen(path, f"{kinds} cannot be compared. Give the subclass a dequantize().")
            return
        a, e = (dict.fromkeys(e, a[""]), e) if "" in a else (a, dict.fromkeys(a, e[""]))
    elif a.keys() != e.keys():
        yield differ(path, "the tensors inside", list(a), list(e))
        return
    elif (ours := unwrapped(actual)[1]) != (theirs := unwrapped(expected)[1]):
        yield differ(path, "the settings inside", brief(ours), brief(theirs))
    for step in e:
        yield from compare_tensors(a[step], e[step], options, path + step)


def _compare_attributes(
    actual: torch.Tensor, expected: torch.Tensor, options: Options, path: str
) -> Mismatch | None:
    if actual.is_meta != expected.is_meta and not options.values_only:
        return differ(path, "devices (a meta tensor has no values)", actual.device, expected.device)
    if _shape(actual) != _shape(expected):
        return differ(path, "shapes", _shape(actual), _shape(expected))
    if options.exact_device and actual.device != expected.device:
        return differ(path, "devices", actual.device, expected.device)
    if options.exact_dtype and actual.dtype != expected.dtype:
        hint = f"{expected.dtype} (exact_dtype=False compares the values alone)"
        return differ(path, "dtypes", actual.dtype, hint)
    if not options.values_only and actual.layout != expected.layout:
        return differ(path, "layouts", actual.layout, expected.layout)
    both_quantized = actual.is_quantized and expected.is_quantized
    if not options.values_only and both_quantized and actual.qscheme() != expected.qscheme():
        return differ(path, "quantization schemes", actual.qscheme(), expected.qscheme())
    return None


def _shape(tensor: torch.Tensor) -> object:
    return f"nested, of length {tensor.size(0)}" if tensor.is_nested else list(tensor.shape)


def _compare_sparse(
    actual: torch.Tensor, expected: torch.Tensor, options: Options, path: str
) -> Iterator[Mismatch]:
    bounds = options.bounds(actual.dtype, expected.dtype)
    if actual.is_sparse:
        actual, expected = coalesced(actual), coalesced(expected)
    if actual.dense_dim() != expected.dense_dim():
        yield differ(path, "dense dimensions", actual.dense_dim(), expected.dense_dim())
        return
    shapes = [list(tensor.values().shape) for tensor in (actual, expected)]
    if shapes[0] != shapes[1]:
        yield differ(path, "the shapes of the stored values", *shapes)
        return
    for part in _INDICES[actual.layout]:
        a, e = getattr(actual, part)(), getattr(expected, part)()
        if found := compare_dense(a, e, EXACT, equal_nan=False):
            yield Mismatch(f"{path}.{part}()", f"first {found.first}")
            return
    yield from _compare_values(
        actual.values(), expected.values(), bounds, options, f"{path}.values()"
    )


def _compare_values(
    actual: torch.Tensor, expected: torch.Tensor, bounds: Bounds, options: Options, path: str
) -> Iterator[Mismatch]:
    if _is_opaque(actual) or _is_opaque(expected):
        if actual.dtype != expected.dtype:
            yield differ(path, "dtypes", actual.dtype, expected.dtype)
            return
        bits = torch.uint8 if actual.dtype.itemsize == 1 else torch.int16
        actual, expected, bounds = actual.view(bits), expected.view(bits), EXACT
    if found := compare_dense(actual, expected, bounds, options.equal_nan):
        yield Mismatch(path, found)


def _is_opaque(tensor: torch.Tensor) -> bool:
    """Says whether the tensor has a packed or sub-byte dtype, whose numbers torch cannot read."""
    if tensor.is_quantized:
        return False
    dtype = tensor.dtype
    if dtype.is_floating_point:
        return str(dtype).endswith("_x2")
    return not (dtype.is_complex or dtype == torch.bool or dtype in _WHOLE_BYTE_INTEGERS)
