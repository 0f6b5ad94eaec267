"""Reads the numbers of any tensor as plain ones: distributed, quantised, wrapped or sparse."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch

from .._base.errors import UsageError
from .parts import attributes

PLAIN = (torch.Tensor, torch.nn.Parameter)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """Detaches a tensor, and gathers a DTensor: one rank's shard says nothing about the others."""
    tensor = gathered(tensor)
    return tensor.detach() if tensor.requires_grad else tensor


def gathered(tensor: torch.Tensor) -> torch.Tensor:
    """Gathers a DTensor, which is a collective. Autograd can follow it."""
    module = sys.modules.get("torch.distributed.tensor")
    if module is not None and isinstance(tensor, module.DTensor):
        return tensor.full_tensor()  # type: ignore[no-any-return]
    return tensor


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the numbers of a sparse, quantised or wrapped tensor in a strided one."""
    if is_wrapper(tensor) and not tensor.is_nested:
        if (values := decoded(tensor)) is None and not has_arithmetic(tensor):
            raise UsageError(
                f"The numbers in a {type(tensor).__name__} cannot be read. Give the class a "
                "dequantize() method, or pass the tensors that it holds."
            )
        tensor = tensor if values is None else values
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Says whether a subclass runs its own operators, of which it may have very few."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_plain(tensor: torch.Tensor) -> bool:
    """Says whether the tensor is a dense block of numbers in memory."""
    is_special = tensor.is_meta or tensor.is_quantized or tensor.is_nested or is_wrapper(tensor)
    return tensor.layout == torch.strided and not is_special


def has_arithmetic(tensor: torch.Tensor) -> bool:
    """Says whether a wrapper subclass can be computed with, by trying that."""
    try:
        (tensor * 1).abs()
    except Exception:
        return False
    return True


def is_encoded(tensor: torch.Tensor) -> bool:
    """Says whether a subclass stands for the result of its `dequantize`, as torchao's do."""
    return is_wrapper(tensor) and type(tensor).dequantize is not torch.Tensor.dequantize


def readings(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """Splits a tensor into ones that ordinary operators can read, by the step to each.

    Most tensors are their own only reading, under the step `""`. A nested tensor gives its parts,
    and a subclass whose numbers cannot be read gives the tensors that it holds.
    """
    tensor = gathered(tensor)
    if tensor.is_nested:
        parts = {f"[{index}]": part for index, part in enumerate(tensor.unbind())}
    elif not is_wrapper(tensor):
        return {"": tensor}
    elif isinstance(tensor, torch.masked.MaskedTensor):
        parts = {".to_tensor(0)": tensor.to_tensor(0), ".get_mask()": tensor.get_mask()}
    elif (values := decoded(tensor)) is not None:
        return {"": values}
    else:
        parts = unwrapped(tensor)[0]
    return {step + k: each for step, part in parts.items() for k, each in readings(part).items()}


def decoded(tensor: torch.Tensor) -> torch.Tensor | None:
    """Returns the numbers that a wrapper subclass stands for, or `None` if it does not tell."""
    inner = unwrapped(tensor)[0].values()
    ways: list[Any] = [lambda: tensor * 1, tensor.clone]
    if is_encoded(tensor):
        ways.insert(0, tensor.dequantize)
    if type(tensor).to_dense is not torch.Tensor.to_dense:
        ways.insert(0, tensor.to_dense)
    # A subclass that computes on several tensors side by side would copy only one of them out.
    if sum(part.shape == tensor.shape for part in inner) == 1:
        blank = {"dtype": tensor.dtype, "device": tensor.device}
        ways.append(lambda: _copied(tensor, torch.empty(tensor.shape, **blank)))  # type: ignore[call-overload]
    for way in ways:
        try:
            values = way()
        except torch.OutOfMemoryError:
            raise
        except Exception:
            continue
        if isinstance(values, torch.Tensor) and not is_wrapper(values):
            return values if is_encoded(tensor) else values.to(tensor.dtype)
    return None if inner else tensor  # With nothing inside, its operators are all that there is.


def _copied(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    target.copy_(source)
    return target


def unwrapped(tensor: torch.Tensor) -> tuple[dict[str, torch.Tensor], object]:
    """Returns the tensors that a wrapper subclass holds, by step, and its other settings."""
    with contextlib.suppress(AttributeError, NotImplementedError):
        names, settings = tensor.__tensor_flatten__()  # type: ignore[attr-defined]
        held = {f".{name}": getattr(tensor, name) for name in names}
        return {k: part for k, part in held.items() if isinstance(part, torch.Tensor)}, settings
    held = {f".{name}": part for name, part in attributes(tensor).items() if name != "_is_param"}
    inner = {step: part for step, part in held.items() if isinstance(part, torch.Tensor)}
    return inner, {step: part for step, part in held.items() if step not in inner}
