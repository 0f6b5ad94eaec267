"""A distributed test file on PyTorch's private helpers, for `migration.py` to move and time."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.common_distributed import MultiProcessTestCase
from torch.testing._internal.common_utils import instantiate_parametrized_tests, parametrize


@instantiate_parametrized_tests
class TestCollectives(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def join(self):
        store = dist.FileStore(self.file_name, self.world_size)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.world_size)

    def leave(self):
        dist.barrier()
        dist.destroy_process_group()

    @parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
    def test_all_reduce(self, dtype):
        self.join()
        x = torch.full((4,), self.rank + 1, dtype=dtype)
        dist.all_reduce(x)
        self.assertEqual(x, torch.full((4,), 3, dtype=dtype))
        self.leave()

    @parametrize("source", [0, 1])
    def test_broadcast(self, source):
        self.join()
        x = torch.tensor([self.rank])
        dist.broadcast(x, source)
        self.assertEqual(x.item(), source)
        self.leave()

    def test_ddp_averages_gradients(self):
        self.join()
        model = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
        model(torch.full((2,), float(self.rank))).sum().backward()
        self.assertEqual(model.module.weight.grad, torch.full((1, 2), 0.5))
        self.leave()
