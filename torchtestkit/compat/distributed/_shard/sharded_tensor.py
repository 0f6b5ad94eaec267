"""Defines the base class for tests of `ShardedTensor`."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import rpc

from .... import _devices
from ...._variants.wrapping import Test
from ..._device_types import gpus
from ..._missing import explain_missing
from ...common_distributed import MultiProcessTestCase

TEST_GPU_NUM = 4

_FOR_GPUS = ("nccl", "xccl", "hccl")


class ShardedTensorTestBase(MultiProcessTestCase):
    """Runs tests on four ranks. `@with_comms` gives a test its group, and RPC."""

    __test__ = False

    @property
    def world_size(self) -> int:
        return TEST_GPU_NUM

    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()

    def init_pg(self, backend: str = "nccl") -> None:
        if backend in _FOR_GPUS:
            torch.accelerator.set_device_index(self.rank)
        place: dict[str, Any] = {"rank": self.rank, "world_size": self.world_size}
        dist.init_process_group(backend, f"file://{self.file_name}", **place)

    def init_rpc(self) -> None:
        same_index = {f"worker{r}": {r: self.rank, self.rank: r} for r in range(self.world_size)}
        options = rpc.TensorPipeRpcBackendOptions(
            init_method=f"file://{self.file_name}",
            device_maps=same_index,  # type: ignore[arg-type]
        )
        rpc.init_rpc(f"worker{self.rank}", None, self.rank, self.world_size, options)

    def init_comms(self, init_rpc: bool = True, backend: str = "nccl") -> None:
        if init_rpc:
            self.init_rpc()
        self.init_pg(backend=backend)

    def destroy_comms(self, destroy_rpc: bool = True) -> None:
        dist.barrier()
        if destroy_rpc:
            rpc.shutdown()
        dist.destroy_process_group()

    def assert_sharded_tensor_equal(self, st1: Any, st2: Any) -> None:
        self.assertEqual(_description(st1), _description(st2))


def _description(sharded: Any) -> dict[str, object]:
    return {
        "local shards": [(shard.tensor, shard.metadata) for shard in sharded.local_shards()],
        "number of remote shards": len(sharded.remote_shards()),
        "metadata": sharded.metadata(),
        "spec": sharded.sharding_spec(),
    }


def with_comms(func: Test | None = None, init_rpc: bool = True, backend: str = "nccl") -> Any:
    """Gives a test the default group. This decorator works bare, or with arguments."""
    if func is None:
        return functools.partial(with_comms, init_rpc=init_rpc, backend=backend)

    @functools.wraps(func)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        kind, count = gpus()
        is_possible = _devices.KNOWN[kind].backend == backend and count >= self.world_size
        if backend in _FOR_GPUS and not is_possible:
            self.skipTest(f"needs {self.world_size} GPUs and {backend}; found {count}")
        self.init_comms(init_rpc=init_rpc, backend=backend)
        func(self, *args, **kwargs)
        self.destroy_comms(destroy_rpc=init_rpc)  # After a failure this may hang, so it is left.

    return wrapper


__getattr__ = explain_missing(__name__)
