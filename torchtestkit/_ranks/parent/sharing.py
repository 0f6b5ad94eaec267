"""Shares a machine's cores and GPUs out among ranks, and among the workers of xdist or `run -j`."""

from __future__ import annotations

import math
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from ... import _devices
from ..._devices import Device
from ..._processes import control
from ..._processes.turns import Need, turn
from ..._variants.case import Case

_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


@dataclass
class _Taken:
    """Holds what this worker has done about its own share."""

    threads: tuple[int, int] | None = None
    """This has the number of threads that the worker had, and the number that it has kept."""
    shift: int = 0


_taken = _Taken()


def _worker() -> tuple[int, int]:
    """Returns this worker's number and the count of workers, which is `(0, 1)` in a serial run."""
    if (number := os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")).isdigit():
        return int(number), int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    number, _, count = os.environ.get(control.WORKER, "0/1").partition("/")
    return int(number), int(count)


def take_threads() -> None:
    """Keeps an xdist worker to its share of the threads, unless the user has chosen a number."""
    if "OMP_NUM_THREADS" not in os.environ:
        _taken.threads = torch.get_num_threads(), threads_per_process(1)
        torch.set_num_threads(_taken.threads[1])


def take_a_device() -> None:
    """Makes `cuda:0` a different GPU for each worker, unless CUDA is in use already."""
    cuda = _devices.KNOWN["cuda"]
    if not cuda.is_simulated and not cuda.is_initialized() and cuda.count() > 1:
        os.environ.update(visible_devices(cuda, 1))
        _taken.shift = _worker()[0]


def needs_turns(case: Case | None) -> bool:
    """Whether a test makes the workers of its run take turns, which costs each test a little."""
    return case is not None and (case.source.is_sequential or (case.variant.world_size or 1) > 1)


def turn_of(case: Case | None, folder: str) -> AbstractContextManager[None]:
    """Waits until there are cores and GPUs for each of the test's ranks."""
    ranks, workers = (case and case.variant.world_size) or 1, _worker()[1]
    # Cores are counted in shares, of which each worker has one.
    needs = [Need("share", math.ceil(ranks / max(1, control.cores() // workers)), workers)]
    if case is not None and case.variant.world_size is not None:
        device = _devices.KNOWN[case.variant.device or "cpu"]
        if device.one_per_rank and not device.is_simulated:
            needs.append(Need(device.type, ranks, device.count()))
    return turn(folder, alone=case is not None and case.source.is_sequential, needs=needs)


def threads_per_process(processes: int) -> int:
    """Divides this worker's share of torch's threads among so many processes.

    Only xdist's workers are counted, since a worker of `run -j` begins with just its own share.
    """
    threads, workers = torch.get_num_threads(), int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    if _taken.threads is not None and threads == _taken.threads[1]:
        threads = _taken.threads[0]
    return max(1, threads // (processes * workers))


def visible_devices(device: Device, ranks: int) -> dict[str, str]:
    """Rotates the GPUs for this worker's ranks, so that `LOCAL_RANK` is still a device index."""
    count, is_real_cuda = device.count(), device.type == "cuda" and not device.is_simulated
    if not is_real_cuda or not (shift := (_worker()[0] * ranks - _taken.shift) % count):
        return {}
    # ROCm reads both variables, and prefers its own. Libraries expect the two to agree.
    variables = [_HIP, _CUDA] if torch.version.hip else [_CUDA]
    given = [variable for variable in variables if os.environ.get(variable)]
    names = os.environ[given[0]].split(",")[:count] if given else list(map(str, range(count)))
    return dict.fromkeys([variables[0], *given], ",".join(names[shift:] + names[:shift]))
