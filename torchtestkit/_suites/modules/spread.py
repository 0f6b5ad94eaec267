"""Works out how a wrapped module is spread over the ranks, and puts its pieces together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from ..._numerics.folding import folded
from ..._numerics.numbers import placed_like
from ..._values.plain import dense, whole

T = TypeVar("T")


@dataclass(frozen=True)
class Spread:
    """This rank's place. A *replica* is the ranks that hold one copy of the module between them."""

    replica: Sequence[int]
    """The ranks of this rank's replica: several under tensor parallelism, and else itself alone."""
    slice: int
    slices: int
    """Into how many slices the batch is cut."""

    @staticmethod
    def of(
        holder: nn.Module,
        parameters: Mapping[str, torch.Tensor],
        originals: Mapping[str, torch.Tensor],
        split_batch: bool | None,
    ) -> Spread:
        """The ranks of a replica get the same slice, unless `split_batch` says otherwise."""
        rank, world = dist.get_rank(), dist.get_world_size()
        is_cut_by_hand = any(x.shape != originals[name].shape for name, x in parameters.items())
        replica = _tensor_parallel_ranks(holder) or [rank]
        if is_cut_by_hand and not split_batch and len(replica) == 1:
            replica = list(range(world))
        if split_batch is not None:
            return Spread(replica, *((rank, world) if split_batch else (0, 1)))
        firsts = _from_all(torch.tensor(min(replica), device=_device_of(holder)))
        ordered = sorted({int(first) for first in firsts})
        return Spread(replica, ordered.index(min(replica)), len(ordered))

    @property
    def replicas(self) -> int:
        return dist.get_world_size() // len(self.replica)

    def share(self, full: Any, shape: Sequence[int], batch_dim: int) -> Any:
        """Returns this rank's part of one process's output, where its own output has `shape`."""
        if not isinstance(full, torch.Tensor) or full.dim() != len(shape):
            return full
        cuts = [(self.slice, self.slices), (self.replica.index(dist.get_rank()), len(self.replica))]
        dims = sorted(range(full.dim()), key=lambda dim: dim != batch_dim)
        for index, count in cuts:
            if (
                dim := next((d for d in dims if full.size(d) == count * shape[d]), None)
            ) is not None:
                full = full.narrow(dim, index * shape[dim], shape[dim])
        return full

    def weigh(
        self, weight: torch.Tensor, output: torch.Tensor, batch_dim: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the gradient to send into this rank's output, and the value to compare.

        An output that keeps its shape on a slice, such as a loss, is taken for a mean.
        """
        value = output.detach().clone()
        if self.slices > 1 and output.shape == weight.shape:
            mean = torch.stack(_from_all(value)).mean(0)
            return placed_like(weight * self.replicas / self.slices, output), mean
        own = self.share(weight, output.shape, batch_dim) * (
            self.replicas if self.slices > 1 else 1
        )
        return (placed_like(own, output) if own.shape == output.shape else value * 0), value

    def whole_gradient(self, parameter: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
        """Returns a parameter's gradient, folded, with the pieces that the other ranks hold."""
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        gradient = dense(whole(gradient))
        if gradient.shape != original.shape:
            sizes = zip(gradient.shape, original.shape, strict=False)
            dim = next((dim for dim, (own, full) in enumerate(sizes) if own != full), 0)
            gradient = torch.cat(_from_all(gradient), dim)
            if gradient.numel() == original.numel():
                gradient = gradient.view(original.shape)
        return folded(gradient)

    def input_gradient(self, leaf: torch.Tensor) -> torch.Tensor:
        """Returns the gradient of an input, folded. Each slice has given a part of it."""
        gradient = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        if self.slices > 1:
            share = self.slices / (dist.get_world_size() * self.replicas)
            gradient = torch.stack(_from_all(gradient)).sum(0) * share
        return folded(gradient)


def counterparts(originals: Mapping[str, Any], wrapped: Mapping[str, T]) -> dict[str, T]:
    """Finds each original by its name, to which wrappers may have added, as DDP adds `module.`."""
    found = {}
    spare = {name: name.split(".") for name in wrapped}
    for name in sorted(originals, key=lambda name: -name.count(".")):
        steps = name.split(".")
        fitting = [k for k, own in spare.items() if own[-1] == steps[-1] and _holds(own, steps)]
        if best := min(fitting, key=len, default=None):
            found[name] = wrapped[best]
            del spare[best]
    return {name: found[name] for name in originals if name in found}


def _holds(longer: Sequence[str], steps: Sequence[str]) -> bool:
    rest = iter(longer)
    return all(step in rest for step in steps)


def _tensor_parallel_ranks(holder: nn.Module) -> list[int] | None:
    """Returns the ranks over which a parameter is still a DTensor once FSDP has gathered it."""
    from torch.distributed.fsdp import FSDPModule
    from torch.distributed.tensor import DTensor

    sharded = [each for each in holder.modules() if isinstance(each, FSDPModule)]
    for each in sharded:
        each.unshard()
    meshes = [x.device_mesh for x in holder.parameters() if isinstance(x, DTensor)]
    for each in sharded:
        each.reshard()
    return meshes[0].mesh.flatten().tolist() if meshes else None


def _device_of(holder: nn.Module) -> torch.device:
    return next((parameter.device for parameter in holder.parameters()), torch.device("cpu"))


def _from_all(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Returns every rank's tensor. They must all have the same shape."""
    tensor = tensor.contiguous()
    received = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(received, tensor)
    return received
