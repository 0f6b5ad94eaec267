"""Copies between the host and the devices, on the streams and with the waits that CUDA uses."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import context, dispatcher, memory, tensors
from ..dispatcher import cpu_kernel, untraced
from ..ordering import host, lanes, pinned
from ..ordering.history import region_of
from .kernel import run_on_host

_generic_to_copy = cpu_kernel("aten::_to_copy")


@untraced
def copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    context.launch()
    with dispatcher.without_function_modes():
        to, origin = (context.INDICES.get(x.device) for x in (target, source))
        ends = [x if i is None else tensors.on_host(x) for x, i in ((target, to), (source, origin))]
        if to is not None and origin is not None:
            _order_on_devices(target, source, lanes.current(to), lanes.current(origin))
        elif target.numel():
            _order_with_host(target, source, to is None, non_blocking)
        ends[0].copy_(ends[1])
    return target


def _order_on_devices(target: Tensor, source: Tensor, to: lanes.Lane, origin: lanes.Lane) -> None:
    """The source's stream does the copy. The devices' current streams wait for each other."""
    if to is not origin:
        origin.wait_for(to.now())
    launch = origin.launch("copy_")
    memory.use(source, False, launch)
    memory.use(target, True, launch)
    if to is not origin:
        to.wait_for(origin.now())


def _order_with_host(target: Tensor, source: Tensor, is_download: bool, non_blocking: bool) -> None:
    on_host, on_device = (target, source) if is_download else (source, target)
    lane = lanes.current(on_device.get_device())
    launch = lane.launch("a download" if is_download else "an upload")
    memory.use(on_device, not is_download, launch)
    history = pinned.history_of(on_host)
    if history is not None and non_blocking and not _is_staged(on_host, on_device):
        pinned.begin_copy(on_host, history, is_download, launch)
        return
    if history is not None:
        history.check((is_download, region_of(on_host)), launch)
    if not non_blocking:
        host.wait_for(lane.now())
    elif is_download:  # The driver returns from a copy to pageable memory only when it is done.
        context.raise_fault()
        host.learn(lane.now())


def _is_staged(on_host: Tensor, on_device: Tensor) -> bool:
    """Whether torch itself takes the data through a pageable buffer, to rearrange it."""
    return not (on_host.is_contiguous() or on_host.stride() == on_device.stride())


@untraced
def to_copy(tensor: Tensor, **options: Any) -> Any:
    with dispatcher.without_function_modes():
        device = context.with_index(options.get("device"))
        is_dense = options.get("layout") in (None, torch.strided)
        if device in (None, tensor.device) and is_dense:  # A cast needs only one trip to the host.
            return run_on_host("aten::_to_copy", tensor, **options | {"non_blocking": False})
        return _generic_to_copy(tensor, **options)
