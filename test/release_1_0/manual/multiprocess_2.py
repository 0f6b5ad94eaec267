import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torchtestkit import TestCase, fake_world


class TestSampler(TestCase):
    def test_the_last_of_many_ranks(self):
        with fake_world(rank=511, world_size=512):
            self.assertEqual(dist.get_rank(), 511)
            self.assertEqual(list(DistributedSampler(range(1024), shuffle=False)), [511, 1023])
