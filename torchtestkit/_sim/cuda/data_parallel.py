"""Provides the copies between devices that `nn.DataParallel` uses, which are C++ on CUDA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.cuda.nccl
from torch import Tensor

from ..streams import Stream, StreamContext


def install() -> None:
    natives = (_broadcast, _broadcast_coalesced, _scatter, _gather)
    vars(torch._C).update({function.__name__: function for function in natives})
    vars(torch.cuda.nccl)["is_available"] = lambda tensors: False  # torch then adds with copies.


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(index, non_blocking=True) for index in devices]


def _broadcast_coalesced(tensors: Sequence[Tensor], devices: Sequence[int], size: int) -> Any:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    with torch.no_grad():
        return [[tensor.to(index) for tensor in tensors] for index in devices]


def _scatter(
    tensor: Tensor,
    devices: Sequence[int],
    sizes: Sequence[int] | None,
    dim: int,
    streams: Sequence[Stream | None] | None,
) -> list[Tensor]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    scattered = []
    for chunk, index, stream in zip(
        chunks, devices, streams or [None] * len(devices), strict=False
    ):
        with StreamContext(stream):
            scattered.append(chunk.to(index, non_blocking=True))
    return scattered


def _gather(tensors: Sequence[Tensor], dim: int, index: int | None) -> Tensor:
    device = torch.device("cpu" if index == -1 else "cuda" if index is None else f"cuda:{index}")
    return torch.cat([tensor.to(device) for tensor in tensors], dim)
