"""Defines the base class for tests of DTensor."""

from __future__ import annotations

import functools
import inspect
import unittest
from threading import Lock
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from .... import _devices
from ...._variants.wrapping import Test
from ..._device_types import gpus
from ..._missing import explain_missing
from ...common_distributed import MultiProcessTestCase, MultiThreadedTestCase
from ...common_distributed import run_subtests as run_subtests
from ...common_distributed import skip_if_lt_x_gpu as skip_if_lt_x_gpu
from .. import fake_pg  # noqa: F401 (tests may name its backend)

DEVICE_TYPE, DEVICE_COUNT = gpus()
PG_BACKEND = _devices.KNOWN[DEVICE_TYPE].backend
NUM_DEVICES = min(4, DEVICE_COUNT) if DEVICE_COUNT > 1 else 4


class DTensorTestBase(MultiProcessTestCase):
    """Runs tests on GPUs if there is a GPU for each rank, and otherwise on the CPU."""

    __test__ = False

    is_local_tensor_enabled = False
    run_subtests = run_subtests

    @property
    def world_size(self) -> int:
        return NUM_DEVICES

    @property
    def device_type(self) -> str:
        return DEVICE_TYPE if self.world_size <= DEVICE_COUNT else "cpu"

    @property
    def backend(self) -> str:
        return str(_devices.KNOWN[self.device_type].backend)

    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()

    def build_device_mesh(self) -> DeviceMesh:
        return init_device_mesh(self.device_type, (self.world_size,))

    def init_manual_seed_for_rank(self) -> None:
        torch.manual_seed(self.rank)

    def init_pg(self, eager_init: bool = False, backend: str | None = None) -> None:
        backend, device = backend or self.backend, None
        if "nccl" in backend or "xccl" in backend:
            if self.world_size > DEVICE_COUNT:
                raise unittest.SkipTest(f"needs {self.world_size} GPUs; found {DEVICE_COUNT}")
            _devices.KNOWN[DEVICE_TYPE].set_index(self.rank)
            device = torch.device(DEVICE_TYPE, self.rank) if eager_init else None
        dist.init_process_group(
            backend,
            f"file://{self.file_name}",
            rank=self.rank,
            world_size=self.world_size,
            device_id=device,
        )

    def destroy_pg(self, device_id: int | None = None) -> None:
        dist.barrier(device_ids=None if device_id is None else [device_id])
        dist.destroy_process_group()


class DTensorOpTestBase(MultiThreadedTestCase):
    """Runs tests on ranks that are threads, with the default group ready."""

    __test__ = False

    @property
    def world_size(self) -> int:
        return NUM_DEVICES

    @property
    def device_type(self) -> str:
        return DEVICE_TYPE

    def setUp(self) -> None:
        super().setUp()
        from torch.distributed.tensor._sharding_prop import ShardingPropagator

        # Fake mode is global to the process, and torch leaves it to threaded callers to lock it.
        lock = mock.patch.object(ShardingPropagator, "_fake_mode_lock", Lock(), create=True)
        lock.start()
        self.addCleanup(lock.stop)
        self._spawn_threads()

    def build_device_mesh(self) -> DeviceMesh:
        return init_device_mesh(self.device_type, (self.world_size,))


def with_comms(eager_init: Any = False, backend: str | None = None) -> Any:
    """Gives a test the default group. This decorator works bare, or with arguments."""

    def decorate(test: Test, eager: bool) -> Test:
        @functools.wraps(test)
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(self, "init_pg"):  # The class makes its group by itself.
                return test(self, *args, **kwargs)
            self.init_pg(eager, *([backend] if backend else _no_backend(self.init_pg)))
            returned = test(self, *args, **kwargs)
            self.destroy_pg()  # This is left out after a failure, when it may hang.
            return returned

        return wrapper

    if callable(eager_init):
        return decorate(eager_init, eager=False)
    return functools.partial(decorate, eager=eager_init)


def _no_backend(init_pg: Test) -> list[None]:
    """Returns `[None]` if `init_pg` takes a backend, as overrides for some versions of torch do."""
    return [None] * (len(inspect.signature(init_pg).parameters) > 1)


def skip_unless_torch_gpu(method: Test) -> Any:
    return skip_if_lt_x_gpu(NUM_DEVICES)(method)


__getattr__ = explain_missing(__name__)
