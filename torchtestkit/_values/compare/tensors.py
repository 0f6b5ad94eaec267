"""Compares two tensors of any layout, by reducing them to dense ones."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import torch

from .elements import compare_dense
from .mismatch import Mismatch, differ
from .options import EXACT, Bounds, Options, is_inexact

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
    actual, expected = whole(actual), whole(expected)
    if mismatch := _compare_attributes(actual, expected, options, path):
        yield mismatch
    elif actual.is_meta or expected.is_meta:
        return
    elif actual.is_nested:
        for index, (a, e) in enumerate(zip(actual.unbind(), expected.unbind(), strict=True)):
            yield from compare_tensors(a, e, options, f"{path}[{index}]")
    else:
        if actual.device != expected.device:
            actual, expected = actual.cpu(), expected.cpu()
        if actual.layout in _INDICES and not options.values_only:
            yield from _compare_sparse(actual, expected, options, path)
        else:
            actual, expected = dense(actual), dense(expected)
            bounds = options.bounds(actual.dtype, expected.dtype)
            yield from _compare_values(actual, expected, bounds, options, path)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """Gathers a DTensor: one rank's shard says nothing about the others."""
    module = sys.modules.get("torch.distributed.tensor")
    if module is not None and isinstance(tensor, module.DTensor):
        tensor = tensor.full_tensor()
    return tensor.detach() if tensor.requires_grad else tensor


def dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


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
        actual, expected = _coalesced(actual), _coalesced(expected)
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


def _coalesced(tensor: torch.Tensor) -> torch.Tensor:
    try:
        return tensor.coalesce()
    except (NotImplementedError, RuntimeError):  # There is no kernel to add up this dtype.
        if not is_inexact(tensor.dtype):  # Unsigned, which doubles would round.
            return tensor.long().coalesce().to(tensor.dtype)
        wide = torch.complex128 if tensor.is_complex() else torch.float64
        return tensor.to(wide).coalesce()


def _compare_values(
    actual: torch.Tensor, expected: torch.Tensor, bounds: Bounds, options: Options, path: str
) -> Iterator[Mismatch]:
    if _is_opaque(actual.dtype) or _is_opaque(expected.dtype):
        if actual.dtype != expected.dtype:
            yield differ(path, "dtypes", actual.dtype, expected.dtype)
            return
        bits = torch.uint8 if actual.dtype.itemsize == 1 else torch.int16
        actual, expected, bounds = actual.view(bits), expected.view(bits), EXACT
    if found := compare_dense(actual, expected, bounds, options.equal_nan):
        yield Mismatch(path, found)


def _is_opaque(dtype: torch.dtype) -> bool:
    """Whether it is a packed or sub-byte dtype, whose numbers torch cannot read."""
    if dtype.is_floating_point:
        return str(dtype).endswith("_x2")
    return not (dtype.is_complex or dtype == torch.bool or dtype in _WHOLE_BYTE_INTEGERS)
