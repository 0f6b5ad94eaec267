"""Replaces the attributes of tensors, and the old tensor types, that name CUDA's own slot."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from .. import context
from ..context import DeviceLike
from ..dispatcher import untraced_itself

_Native: Any = torch._C.TensorBase
_KINDS = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def install() -> None:
    for name, value in {"is_cuda": property(is_cuda), "cuda": cuda, "type": type_}.items():
        setattr(Tensor, name, value)
    # A lazy module's parameters refuse any method but these, which torch has listed by identity.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(cuda)  # type: ignore[attr-defined]
    for kind in _KINDS:
        name = f"{kind}Tensor"
        names = {"__module__": "torch.cuda", "on_host": getattr(torch, name)}
        setattr(torch.cuda, name, _OldType(name, (), names))
    _let_old_types_be_the_default()


def _let_old_types_be_the_default() -> None:
    set_natively, has_moved = torch._C._set_default_tensor_type, False

    def _set_default_tensor_type(cls: Any) -> None:
        nonlocal has_moved
        is_old = isinstance(cls, _OldType)
        set_natively(cls.on_host if is_old else cls)
        if is_old or has_moved:
            torch.set_default_device("cuda" if is_old else None)
        has_moved = is_old

    vars(torch._C)["_set_default_tensor_type"] = _set_default_tensor_type


def is_cuda(self: Tensor) -> bool:
    return self.device.type == "cuda"


@untraced_itself
def cuda(
    self: Tensor,
    device: DeviceLike = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Any:
    if has_torch_function_unary(self) and type(self) is not Tensor:
        return handle_torch_function(
            cuda, (self,), self, device, non_blocking, memory_format=memory_format
        )
    place = torch.device("cuda" if device is None else device)
    if place.type != "cuda":
        raise RuntimeError("Invalid device, must be cuda device")
    return self.to(
        context.with_index(place), non_blocking=non_blocking, memory_format=memory_format
    )


@untraced_itself
def type_(self: Tensor, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
        dtype = getattr(torch.cuda, dtype.removeprefix("torch.cuda."), dtype)
    if isinstance(dtype, _OldType):
        device = self.device if self.is_cuda else "cuda"
        return self.to(device, dtype.dtype, non_blocking, **options)
    if dtype is None:
        return _Native.type(self)
    return _Native.type(self, dtype, non_blocking, **options)


type_.__name__ = "type"


class _OldType(type):
    """Is the type of `torch.cuda.FloatTensor` and its siblings."""

    on_host: Any
    is_cuda, is_sparse, layout = True, False, torch.strided

    @property
    def dtype(cls) -> torch.dtype:
        return cls.on_host.dtype  # type: ignore[no-any-return]

    def __call__(cls, *args: Any, device: DeviceLike = None) -> Tensor:
        return torch.empty(0, dtype=cls.dtype, device="cuda" if device is None else device).new(
            *args
        )

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.is_cuda and value.dtype == cls.dtype
