"""DistributedDataParallel on several ranks gives the gradients of one process."""

import copy

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from torchtestkit import MultiProcessTestCase, world_sizes


def gradients(model, batch):
    model(batch).pow(3).mean().backward()
    return [parameter.grad for parameter in model.parameters()]


@world_sizes(2, 4)
class TestDDP(MultiProcessTestCase):
    def setUp(self):
        # Ranks share a seed, so each builds the same layer. Their data differ.
        self.layer = torch.nn.TransformerEncoderLayer(
            16, 2, 32, dropout=0.0, batch_first=True, device=self.device
        )
        self.batch = self.make_tensor(4, 6, 16, low=-1, high=1, per_rank=True)
        batches = [torch.empty_like(self.batch) for _ in range(self.world_size)]
        dist.all_gather(batches, self.batch)
        self.of_one_process = gradients(copy.deepcopy(self.layer), torch.cat(batches))

    def test_gives_the_gradients_of_one_process(self):
        model = DistributedDataParallel(self.layer)
        self.assertEqual(gradients(model, self.batch), self.of_one_process)

    def test_they_differ_without_it(self):
        self.assertNotEqual(gradients(self.layer, self.batch), self.of_one_process)
