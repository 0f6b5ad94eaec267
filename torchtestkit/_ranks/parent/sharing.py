"""Shares a machine's cores and GPUs out among ranks and pytest-xdist's workers."""

from __future__ import annotations

import os

import torch

from ..._devices import Device

_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


def threads_per_process(processes: int) -> int:
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    return max(1, torch.get_num_threads() // (processes * workers))


def visible_devices(device: Device, ranks: int) -> dict[str, str]:
    """Rotates the GPUs for this worker's ranks, so that `LOCAL_RANK` is still a device index."""
    worker, count = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw"), device.count()
    is_real_cuda = device.type == "cuda" and not device.is_simulated
    if not is_real_cuda or not worker.isdigit() or not (shift := int(worker) * ranks % count):
        return {}
    # ROCm reads both variables, and prefers its own. Libraries expect the two to agree.
    variables = [_HIP, _CUDA] if torch.version.hip else [_CUDA]
    given = [variable for variable in variables if os.environ.get(variable)]
    names = os.environ[given[0]].split(",")[:count] if given else list(map(str, range(count)))
    return dict.fromkeys([variables[0], *given], ",".join(names[shift:] + names[:shift]))
