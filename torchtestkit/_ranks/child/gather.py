"""Gathers a value from every rank. `dist.all_gather_object` would need numpy, and keep devices."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from ..._base.errors import UsageError
from ..._values.compare.tensors import whole


def from_every_rank(value: object, group: dist.ProcessGroup | None, device: str) -> dict[int, Any]:
    """By global rank, with every tensor whole and on the CPU."""
    if isinstance(value, torch.nn.Module | Iterator):
        raise UsageError(
            f"assertEqualAcrossRanks cannot compare a {type(value).__name__}. "
            "Pass model.state_dict(), or list(model.parameters())."
        )
    ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
    saved = io.BytesIO()
    torch.save(tree_map_only(torch.Tensor, whole, value), saved)

    def exchange(own: torch.Tensor) -> list[torch.Tensor]:
        own = own.to(device)
        received = [torch.empty_like(own) for _ in ranks]
        dist.all_gather(received, own, group)
        return received

    sizes = list(map(int, exchange(torch.tensor([saved.tell()], device="cpu"))))
    buffer = bytearray(saved.getvalue().ljust(max(sizes)))
    window = torch.frombuffer(buffer, dtype=torch.uint8)
    values = {}
    for rank, size, received in zip(ranks, sizes, exchange(window), strict=True):
        window.copy_(received)
        values[rank] = torch.load(io.BytesIO(buffer[:size]), "cpu", weights_only=False)
    return values
