import torch
from torch.nn.parallel import DistributedDataParallel
from torchtestkit import MultiProcessTestCase, world_sizes


class TestDDP(MultiProcessTestCase):
    @world_sizes(2, 3)
    def test_ranks_stay_in_step(self, device):
        model = DistributedDataParallel(torch.nn.Linear(4, 4, device=device))
        model(self.make_tensor(8, 4, per_rank=True)).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        self.assertEqualAcrossRanks(model.state_dict())
