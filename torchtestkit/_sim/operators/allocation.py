"""Allocates memory: poisoned on the device, and pinned on the host for those who ask."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import context, dispatcher, memory, tensors
from ..dispatcher import untraced
from ..ordering import pinned

FACTORIES = ("aten::empty.memory_format", "aten::empty_strided")
_CPU = dispatcher.keys("CPU")


def install() -> None:
    for name in FACTORIES:
        native = partial(dispatcher.registered_kernel(name, "CPU"), _CPU)
        dispatcher.implement(name, partial(_on_device, native))
        # torch would ask the accelerator's C++ for pinned memory, which Python cannot provide.
        with dispatcher.overriding():
            dispatcher.implement(name, partial(_on_host, native), "CPU")
    dispatcher.implement("aten::_pin_memory", _pin, "CPU")
    dispatcher.implement("aten::is_pinned", _is_pinned, "CPU")


@untraced
def _on_device(native: dispatcher.Kernel, /, size: list[int], *args: Any, **options: Any) -> Any:
    context.launch()
    with dispatcher.without_function_modes():
        index = context.index_of(options["device"])
        if options.get("pin_memory"):
            raise RuntimeError("Only dense CPU tensors can be pinned")
        if not args:  # With strides, the shape does not tell the size.
            dtype = options.get("dtype") or torch.get_default_dtype()
            memory.ledgers[index].check_room(math.prod(size) * dtype.itemsize)
        alias = native(size, *args, **options | {"device": tensors.HOST})
        memory.poison(host := alias.untyped_storage(), dtype=alias.dtype)
        return tensors.on_device(alias, memory.adopt(host, index), index)


@untraced
def _on_host(
    native: dispatcher.Kernel, /, *args: Any, pin_memory: bool = False, **rest: Any
) -> Any:
    tensor = native(*args, **rest)
    if pin_memory:
        with dispatcher.without_function_modes():
            pinned.pin(tensor)
    return tensor


@untraced
def _pin(tensor: Tensor, device: object = None) -> Tensor:
    with dispatcher.without_function_modes():
        return pinned.pin(tensor.clone())


@untraced
def _is_pinned(tensor: Tensor, device: object = None) -> bool:
    with dispatcher.without_function_modes():
        return pinned.history_of(tensor) is not None
