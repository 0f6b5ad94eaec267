import torch
import torch.distributed as dist
from torchtestkit import MultiProcessTestCase


class TestBroadcast(MultiProcessTestCase):
    world_size = 3

    def test_everyone_gets_rank_zeros(self, device):
        x = torch.full((2,), self.rank, device=device)
        dist.broadcast(x, src=0)
        self.assertEqual(x, [0, 0])
