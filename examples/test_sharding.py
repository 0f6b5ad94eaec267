"""FSDP2 and tensor parallelism match one process, and a checkpoint moves from 4 ranks to 2."""

import copy

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from torchtestkit import MultiProcessTestCase, requires, world_sizes, xfail


def mlp(device):
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)).to(device)


def train(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).pow(2).mean().backward()
        optimizer.step()
    return model.state_dict()


@world_sizes(2, 4)
class TestMatchesOneProcess(MultiProcessTestCase):
    def setUp(self):
        self.mesh = init_device_mesh(self.device_type, (self.world_size,))
        self.model = mlp(self.device)
        self.batch = self.make_tensor(16, 8, low=-2, high=2)
        self.expected = train(copy.deepcopy(self.model), self.batch)

    @xfail("the sharded weights come out differently", device="cpu", torch="<2.9")
    def test_fsdp2(self):
        fully_shard(self.model, mesh=self.mesh)
        self.assertEqual(self.model[0].weight.to_local().shape, (32 // self.world_size, 8))
        own_rows = self.batch.chunk(self.world_size)[self.rank]
        self.assertEqual(train(self.model, own_rows), self.expected)  # Gathers each DTensor.

    def test_tensor_parallelism(self):
        parallelize_module(self.model, self.mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        self.assertEqual(self.model[2].weight.to_local().shape, (8, 32 // self.world_size))
        self.assertEqual(train(self.model, self.batch), self.expected)


class TestCheckpoint(MultiProcessTestCase):
    world_size = 4

    @requires(module="numpy")  # torch sends the plan of a checkpoint through numpy.
    def test_saved_on_4_ranks_loads_on_2(self, device):
        saved, loaded = mlp(device), mlp(device)
        expected = copy.deepcopy(saved.state_dict())
        self.assertNotEqual(loaded.state_dict(), expected)
        batch = self.make_tensor(4, 8, low=-2, high=2)
        output = saved(batch)

        fully_shard(saved, mesh=init_device_mesh(self.device_type, (4,)))
        checkpoint.save(saved.state_dict(), checkpoint_id=self.shared_dir)

        pair = dist.new_group([0, 1])
        if self.rank < 2:
            fully_shard(loaded, mesh=DeviceMesh.from_group(pair, self.device_type))
            state = loaded.state_dict()
            checkpoint.load(state, checkpoint_id=self.shared_dir, process_group=pair)
            self.assertEqual(state["0.weight"].to_local().shape, (16, 8))
            self.assertEqual(state, expected)
            self.assertEqual(loaded(batch), output)
