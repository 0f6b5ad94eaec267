import torch
import torch.distributed as dist
from torchtestkit import TestCase, capture_graph, fake_world


def mean_over_ranks(x):
    dist.all_reduce(x)
    return x / dist.get_world_size()


class TestCompiling(TestCase):
    def test_one_graph_for_all_sizes(self):
        relu = torch.compile(torch.relu, backend="eager", dynamic=True)
        with self.assertMaxCompiles(1):
            for size in (2, 3, 5):
                relu(torch.ones(size))

    def test_the_collective_is_captured(self):
        with fake_world(rank=0, world_size=64):
            graph = capture_graph(mean_over_ranks, torch.ones(2))
        self.assertIn("all_reduce", graph.code)
