"""Decides whether a collective backend can serve a test's ranks on a type of device."""

from __future__ import annotations

import torch.distributed as dist

from ... import _devices
from ..._devices import Device
from ..._execution.requirements import missing_backend


def why_not_served(backend: str | None, device: Device, ranks_here: int) -> str | None:
    """Returns a reason to skip, or `None`. `backend` is as `init_process_group` takes it."""
    if backend is None:
        return f"{device.type} has no collective backend"
    name = _name_for(backend, device)
    if not _runs_on(name, device):
        return f"the {backend} backend does not run on {device.type}"
    if (
        device.one_per_rank
        and name
        and name == _own(device)
        and device.count_for(ranks_here) < ranks_here
    ):
        return _too_few(device, ranks_here)
    return next(missing_backend(backend), None)


def _name_for(backend: str, device: Device) -> str | None:
    """Returns the backend that gets the device's tensors: nccl for cuda in `cpu:gloo,cuda:NCCL`."""
    for entry in backend.lower().split(","):
        kind, _, name = entry.rpartition(":")
        if kind in ("", device.type):
            return name
    return None


def _own(device: Device) -> str | None:
    return device.backend and _name_for(device.backend, device)


def _runs_on(name: str | None, device: Device) -> bool:
    if not device.ships_with_torch:
        return True  # torch's table says nothing of a device that somebody else has added.
    if name is None:
        return False
    if name == _own(device) or not dist.is_available():
        return True
    if device.type == "cpu" and name in map(_own, _devices.ACCELERATORS):
        return False
    # A name that torch does not know is an error, which `missing_backend` raises.
    return device.type in dist.Backend.backend_capability.get(name, [device.type])


def _too_few(device: Device, ranks: int) -> str:
    reason = f"needs {ranks} {device.type} devices, one per rank; found {device.count_for(ranks)}"
    if device.type != "cuda" or device.is_simulated:
        return reason
    return f'{reason}. @world_sizes(1) runs nccl on one GPU; with backend = "gloo" ranks share it'
