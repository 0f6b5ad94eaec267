"""Defines the base class for tests of FSDP."""

from __future__ import annotations

import unittest
from typing import Any

import torch
import torch.distributed as dist

from .. import _devices
from ._device_types import gpus
from ._missing import explain_missing
from .common_distributed import MultiProcessTestCase, MultiThreadedTestCase, run_subtests
from .distributed.fake_pg import FakeStore

DEVICE_TYPE = gpus()[0]
DEVICE_COUNT = max(1, gpus()[1])
DISTRIBUTED_BACKEND = _devices.KNOWN[DEVICE_TYPE].backend


def get_devtype() -> torch.device:
    return torch.device(DEVICE_TYPE)


class FSDPTest(MultiProcessTestCase):
    """Runs each test with one rank on each GPU, and with the default group ready."""

    __test__ = False

    run_subtests = run_subtests

    @property
    def world_size(self) -> int:
        return DEVICE_COUNT

    @property
    def process_group(self) -> Any:
        return dist.group.WORLD

    @property
    def init_method(self) -> str:
        return f"file://{self.file_name}"

    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()

    @classmethod
    def _run(cls, rank: int, test_name: str, file_name: str, pipe: Any, **_: Any) -> None:  # type: ignore[override]
        test = cls(test_name)
        test.rank, test.file_name = rank, file_name
        size = test.world_size
        if gpus()[1] < size:
            raise unittest.SkipTest(f"needs {size} or more GPUs; found {gpus()[1]}")
        _devices.KNOWN[DEVICE_TYPE].set_index(rank)
        if getattr(test, "fake_pg", False):
            dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
        else:
            dist.init_process_group(
                DISTRIBUTED_BACKEND, test.init_method, rank=rank, world_size=size
            )
        test.run_test(test_name, pipe)


class FSDPTestMultiThread(MultiThreadedTestCase):
    """Runs each test with one thread for each GPU, and with the default group ready."""

    __test__ = False

    run_subtests = run_subtests

    @property
    def world_size(self) -> int:
        return DEVICE_COUNT

    def setUp(self) -> None:
        super().setUp()
        self._spawn_threads()


__getattr__ = explain_missing(__name__)
