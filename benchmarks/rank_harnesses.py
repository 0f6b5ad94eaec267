"""One test file under one harness, for `ranks.py`. Prints the time at which each test ended.

It is set up through variables, which torch's spawned ranks inherit when they import it again.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
import unittest
from typing import Any

import torch
import torch.distributed as dist

HARNESS, WORKLOAD, RANKS, TESTS = json.loads(os.environ["RANKS_BENCHMARK"])


def all_reduce(rank: int) -> None:
    x = torch.ones(4)
    dist.all_reduce(x)
    assert x.tolist() == [RANKS] * 4


def ddp_with_adam(rank: int) -> None:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1, bias=False))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.full((8,), float(rank))).sum().backward()
    optimizer.step()
    assert model.module.weight.grad.tolist() == [[(RANKS - 1) / 2] * 8]


work = {"all-reduce": all_reduce, "DDP + Adam": ddp_with_adam}[WORKLOAD]


def join_and_work(file: str, rank: int) -> None:
    dist.init_process_group("gloo", store=dist.FileStore(file, RANKS), rank=rank, world_size=RANKS)
    work(rank)
    dist.barrier()


if HARNESS == "torchtestkit":
    from torchtestkit import MultiProcessTestCase, devices

    @devices("cpu")
    class Tests(MultiProcessTestCase):
        world_size = RANKS

        def body(self) -> None:
            work(self.rank)

elif HARNESS == "MultiProcessTestCase":
    from torch.testing._internal import common_distributed

    class Tests(common_distributed.MultiProcessTestCase):
        world_size = RANKS

        def setUp(self) -> None:
            super().setUp()
            self._spawn_processes()

        def body(self) -> None:
            join_and_work(self.file_name, self.rank)
            dist.destroy_process_group()

elif HARNESS == "MultiProcContinuousTest":
    from torch.testing._internal import common_distributed

    class Tests(common_distributed.MultiProcContinuousTest):
        world_size = RANKS

        @classmethod
        def backend_str(cls) -> str:
            return "gloo"

        def body(self) -> None:
            work(self.rank)

else:  # The floor: a fork of a process that has imported everything, with no reporting at all.

    class Tests(unittest.TestCase):
        @classmethod
        def setUpClass(cls) -> None:
            torch.set_num_threads(1)
            if work is ddp_with_adam:
                parameter = torch.zeros(1, requires_grad=True)
                parameter.grad = torch.ones(1)
                torch.optim.Adam([parameter]).step()

        def body(self) -> None:
            with tempfile.TemporaryDirectory() as folder:
                pids = [self.fork(f"{folder}/store", rank) for rank in range(RANKS)]
                assert not any([os.waitpid(pid, 0)[1] for pid in pids])  # noqa: C419

        def fork(self, file: str, rank: int) -> int:
            if pid := os.fork():
                return pid
            try:
                join_and_work(file, rank)
                os._exit(0)
            finally:
                os._exit(1)


for number in range(TESTS):
    setattr(Tests, f"test_{number:03}", lambda self: self.body())


class Stopwatch(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.times = [time.perf_counter()]

    def stopTest(self, test: Any) -> None:
        self.times.append(time.perf_counter())


if __name__ == "__main__":
    suite, result = unittest.TestLoader().loadTestsFromModule(sys.modules[__name__]), Stopwatch()
    suite.run(result)
    assert result.wasSuccessful() and not result.skipped, result.errors + result.failures
    assert len(result.times) == TESTS + 1
    print(json.dumps(result.times))
