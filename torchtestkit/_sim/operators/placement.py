"""Enforces CUDA's rule that an operator's tensors are on one device, with CUDA's exceptions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import torch

from .. import context

_INDEXING = ("index", "index_put_", "_index_put_impl_")

# This maps operators to the arguments that CUDA reads from the host or copies over by itself.
_MAY_BE_ON_HOST = {
    **dict.fromkeys(_INDEXING, ("indices",)),
    "bernoulli_": ("p",),
    "_ctc_loss": ("input_lengths", "target_lengths"),
}


def common_device(operator: str, arguments: Mapping[str, Any], written: Collection[str]) -> int:
    """Returns the index of the device that the arguments share, or raises as CUDA does."""
    devices: dict[torch.device, str] = {}
    for name, value in _placed(arguments.items()):
        if isinstance(value, torch.device):
            devices.setdefault(value, name)
        elif not (value.is_cpu and _may_be_on_host(operator, name, value, written)):
            devices.setdefault(value.device, name)
    if len(devices) > 1:
        (first, one), (second, other), *_ = devices.items()
        if operator in _INDEXING and other == "indices":
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor "
                f"({first})"
            )
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{first} and {second}! (arguments {one} and {other} of {operator})"
        )
    return context.index_of(next(iter(devices), None))


def first_device(arguments: Mapping[str, Any]) -> int:
    """Returns the index of the first sim device, as a custom operator may take any mix."""
    devices = (getattr(value, "device", value) for _, value in _placed(arguments.items()))
    return context.index_of(next((d for d in devices if d.type == context.TYPE), None))


def _placed(
    arguments: Iterable[tuple[str, Any]],
) -> Iterator[tuple[str, Any]]:
    """Yields each tensor and each sim device, with the name of its argument."""
    for name, value in arguments:
        if isinstance(value, list | tuple):
            yield from _placed((name, item) for item in value)
        elif isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, torch.device) and value.type == context.TYPE:
            yield name, context.with_index(value)


def _may_be_on_host(
    operator: str, name: str, tensor: torch.Tensor, written: Collection[str]
) -> bool:
    is_scalar = not tensor.dim() and name not in written
    return is_scalar or name in _MAY_BE_ON_HOST.get(operator, ())
