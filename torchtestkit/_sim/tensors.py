"""Converts between a sim tensor and its alias on the host, which share one piece of memory."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from . import context, memory
from .dispatcher import cpu_kernel

HOST = torch.device("cpu")

_set = cpu_kernel("aten::set_.source_Storage_storage_offset")
_C: Any = torch._C
_DLPACK_OUTSIDE_DEVICE = 12


def is_on_device(value: object) -> bool:
    return isinstance(value, Tensor) and value.device in context.INDICES


def is_dense(tensor: Tensor) -> bool:
    """Whether the elements fill one stretch of memory, in any order."""
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()


def on_host(tensor: Tensor) -> Tensor:
    host = memory.on_host(tensor.untyped_storage())
    return over(host, tensor, tensor.storage_offset(), tensor.shape, tensor.stride())


def over(host: memory.Storage, tensor: Tensor, *layout: Any) -> Tensor:
    """Returns the host's alias of `tensor`, given its memory, offset, shape and strides."""
    if not host.nbytes() and tensor.numel():
        raise RuntimeError(
            f"{context.label()} error: a tensor was used after its storage was freed"
        )
    alias = _blank_on_host(tensor.dtype).data
    alias.set_(host, *layout)
    return _with_lazy_bits(alias, tensor)


def on_device(alias: Tensor, storage: memory.Storage, index: int) -> Tensor:
    """Returns the sim tensor for `alias`, given the sim `storage` over the alias's memory."""
    tensor = _blank(index, alias.dtype, torch.is_inference_mode_enabled()).data
    lay_out(tensor, storage, alias)
    return _with_lazy_bits(tensor, alias)


def lay_out(tensor: Tensor, storage: memory.Storage, like: Tensor) -> None:
    # The CPU's kernel touches no data, so it serves any device.
    _set(tensor, storage, like.storage_offset(), like.shape, like.stride())


def _with_lazy_bits(tensor: Tensor, like: Tensor) -> Tensor:
    if like.is_conj():
        _C._set_conj(tensor, True)
    if like.is_neg():
        _C._set_neg(tensor, True)
    return tensor


@functools.cache
def _blank_on_host(dtype: torch.dtype) -> Tensor:
    """Returns a template whose `data` is a new tensor, at a quarter of `torch.empty`'s cost."""
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=HOST)


class _DLTensor(ctypes.Structure):
    """Declares the first fields of a `DLTensor`, from the DLPack standard."""

    _fields_ = (("data", ctypes.c_void_p), ("type", ctypes.c_int32), ("index", ctypes.c_int32))


@functools.cache
def _blank(index: int, dtype: torch.dtype, is_inference: bool) -> Tensor:
    """Returns a template whose `data` is a new tensor with this index, dtype and inference mode.

    torch's own factory for Python backends knows only index 0, while DLPack can name any index.
    """
    capsule = _C._to_dlpack(torch.empty(16, dtype=torch.uint8, device=HOST))
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)
    described = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
    described.type, described.index = _DLPACK_OUTSIDE_DEVICE, index
    blank: Tensor = cpu_kernel("aten::view.dtype")(_C._from_dlpack(capsule), dtype)
    return blank
