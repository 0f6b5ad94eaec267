"""Lends a call the inputs that cannot be copied, such as a module under FSDP, and restores them."""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch

from .._values.compare import Options, mismatches
from .._values.copies import copy_tensors, refill
from .._values.parts import Kind, attributes
from .._values.reach import Survey
from .._values.walk import containers, members, tensors_in


@contextlib.contextmanager
def lent(values: Sequence[Any]) -> Iterator[Callable[[], None]]:
    """Puts the tensors, gradients and attributes in `values` back as they were, after the block.

    It gives a function that has FSDP put its sharded parameters back in their modules.
    """

    def settle() -> None:
        for module in _sharded_modules(values):
            module.reshard()

    settle()
    survey = Survey()
    with contextlib.ExitStack() as undo:
        for value, opened in containers(values):
            if opened.kind is Kind.MODULE:
                buffers = dict(value.named_buffers(recurse=False, remove_duplicate=False))
                undo.callback(_restore_module, value, attributes(value), buffers)
            elif isinstance(value, dict | list | deque) or (
                opened.kind in (Kind.OBJECT, Kind.DATACLASS) and survey.holds(value)
            ):
                undo.callback(refill, value, opened, members(opened, survey), survey)
        for tensor in {id(x): x for x in tensors_in(values, everything=True).values()}.values():
            grad = tensor.grad if tensor.is_leaf else None
            undo.callback(_restore_tensor, tensor, copy_tensors(tensor), grad)
            if grad is not None:
                tensor.grad = grad.clone()
        for module in {
            id(m): m for top in _sharded_modules(values) for m in top.modules()
        }.values():
            module.forward = _in_a_frame_of_its_own(module.forward)
        undo.callback(settle)
        yield settle


def _in_a_frame_of_its_own(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Gives dynamo a place to start again after FSDP's hooks, as it never does in torch's files.

    Each gets its own code object, because dynamo gives up on a code object for all its callers.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    return FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)


def _restore_module(module: torch.nn.Module, own: dict[str, Any], buffers: dict[str, Any]) -> None:
    vars(module).clear()
    vars(module).update(own)
    for name, buffer in buffers.items():
        setattr(module, name, buffer)


def _restore_tensor(tensor: torch.Tensor, saved: torch.Tensor, grad: torch.Tensor | None) -> None:
    if tensor.is_leaf:
        tensor.grad = grad
    # A needless write would spoil a graph of the test's own that has saved this tensor.
    if mismatches(_local(tensor), _local(saved), Options(0, 0, equal_nan=True)):
        with torch.no_grad():
            tensor.copy_(saved)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    """Returns this rank's shard of a DTensor, which takes no collective to read."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _sharded_modules(values: Sequence[Any]) -> list[Any]:
    sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    return [value for value, _ in containers(values) if isinstance(value, sharded)]


def is_sharded(values: Sequence[Any]) -> bool:
    """Says whether a module among `values` is under `fully_shard`."""
    return bool(_sharded_modules(values))


def gradients_by_backward(
    outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor]
) -> list[torch.Tensor | None]:
    """As `torch.autograd.grad`, which cannot reach a sharded parameter: FSDP sets its `.grad`."""
    before = [tensor.grad for tensor in inputs]
    try:
        for tensor in inputs:
            tensor.grad = None
        torch.autograd.backward(outputs, weights)
        return [tensor.grad for tensor in inputs]
    finally:
        for tensor, grad in zip(inputs, before, strict=True):
            tensor.grad = grad
