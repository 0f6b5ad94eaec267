"""Builds the module under test afresh for each use, the same every time.

A copy would be quicker, but `deepcopy` is itself under test, and a large model has no room for one.
"""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Callable, Iterator

import torch
from torch import nn

from ..._base.errors import UsageError
from ..._numerics.numbers import widened
from ..._numerics.seeds import generator_for, seed_all
from ..._values.compare.options import is_inexact
from ..._values.plain import is_plain

_LARGE = 5_000_000


class Builder:
    """Calls the user's `make_module`, which failures know by `name`."""

    def __init__(self, make: Callable[[], object], name: str, seed: int) -> None:
        self._make, self._name, self.seed = make, name, seed
        self._built = weakref.WeakValueDictionary[int, object]()
        self._sums: dict[str, str] | None = None
        self.is_large = False
        """Whether the module is so large that checks should save time and memory."""

    def build(self, *, as_another: bool = False) -> nn.Module:
        """Returns the same module as ever or, with `as_another`, one from other random numbers."""
        if self.is_large:
            gc.collect()  # The last one may be in a cycle, through its hooks.
        seed_all(self.seed + as_another)
        module = self._make()
        if not isinstance(module, nn.Module):
            raise UsageError(
                f"{self._name} gave {type(module).__name__}, which is no torch.nn.Module. "
                "Write def make_module(self): return MyModule()."
            )
        self._require_new(module)
        if not as_another:
            self._require_same(module)
        self.is_large = sum(x.numel() for _, x in named_tensors(module)) > _LARGE
        return module

    def _require_new(self, module: nn.Module) -> None:
        for name, part in [("module", module), *module.named_parameters()]:
            if id(part) in self._built:
                raise UsageError(
                    f"{self._name} gave the same {name} twice, and the checks change what they "
                    "get. Build a new module in each call, or return copy.deepcopy(module)."
                )
            self._built[id(part)] = part

    def _require_same(self, module: nn.Module) -> None:
        sums = {
            k: str(widened(x.sum()).item()) for k, x in named_tensors(module) if _can_be_summed(x)
        }
        self._sums = self._sums or sums
        for name in sums.keys() & self._sums.keys():
            if sums[name] != self._sums[name]:
                raise UsageError(
                    f"{self._name} gave two modules from one seed that differ in {name}. If it is "
                    "from torch.empty, initialise it. If it has its own generator, seed that."
                )


def named_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the parameters and the buffers, but for lazy ones, which have no values yet."""
    both = itertools.chain(module.named_parameters(), module.named_buffers())
    return ((name, tensor) for name, tensor in both if not nn.parameter.is_lazy(tensor))


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {k: x for k, x in module.named_parameters() if x.requires_grad and x.numel()}


def is_lazy(module: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, itertools.chain(module.parameters(), module.buffers())))


def cast(module: nn.Module, dtype: torch.dtype) -> None:
    """As `module.to(dtype)`, but complex tensors stay complex, in that precision or single."""
    tensors = [tensor for _, tensor in named_tensors(module)]
    if dtype.is_complex or not any(tensor.is_complex() for tensor in tensors):
        module.to(dtype)
        return
    for tensor in tensors:
        tensor.data = in_precision(dtype, tensor.data)


def in_precision(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    """Casts a real tensor to `dtype`, and a complex one to that precision. Integers stay."""
    if not is_inexact(tensor.dtype):
        return tensor
    return tensor.to(torch.promote_types(dtype, torch.complex64) if tensor.is_complex() else dtype)


def wake(module: nn.Module) -> None:
    """Puts small values in each parameter that starts as zeros, which would hide all before it."""
    for name, parameter in trainable(module).items():
        if _can_be_summed(parameter) and not parameter.any():
            drawn = torch.randn(parameter.shape, generator=generator_for(name), device="cpu")
            parameter.detach().copy_(drawn / 20)


def bookmark(module: nn.Module) -> Callable[[], None]:
    """Returns a function that takes the module's buffers and attributes back to what they are now.

    A call in training may change them, and the next call would then compute something else.
    """
    attributes = [(each, dict(vars(each))) for each in module.modules()]
    buffers = [
        (each, name, buffer, buffer.clone())
        for each in module.modules()
        for name, buffer in each.named_buffers(recurse=False)
    ]

    def rewind() -> None:
        for each, own in attributes:
            vars(each).update(own)
        for each, name, buffer, saved in buffers:
            buffer.data = saved.clone()
            setattr(each, name, buffer)

    return rewind


def _can_be_summed(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and not (tensor.is_floating_point() and tensor.element_size() == 1)
