"""Shares a machine's cores and GPUs out among ranks and pytest-xdist's workers."""

from __future__ import annotations

import os

import torch

from ..._devices import Device

_VISIBLE = {"cuda": "CUDA_VISIBLE_DEVICES"}


def threads_per_process(processes: int) -> int:
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    return max(1, torch.get_num_threads() // (processes * workers))


def visible_devices(device: Device, ranks: int) -> dict[str, str]:
    """Rotates the GPUs for this worker's ranks, so that `LOCAL_RANK` is still a device index."""
    variable, count = _VISIBLE.get(device.type), device.count()
    worker = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")
    if variable is None or not worker.isdigit() or not (shift := int(worker) * ranks % count):
        return {}
    given = os.environ.get(variable)
    names = given.split(",")[:count] if given else [str(index) for index in range(count)]
    return {variable: ",".join(names[shift:] + names[:shift])}
