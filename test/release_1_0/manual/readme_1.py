import torch
from torchtestkit import DeviceTestCase, MultiProcessTestCase, dtypes


class TestNorm(DeviceTestCase):
    @dtypes(torch.float32, torch.bfloat16)
    def test_rms(self, dtype):  # On every device that is present.
        y = torch.nn.functional.rms_norm(self.make_tensor(4, 8), [8], eps=1e-6)
        self.assertEqual(y.pow(2).mean(-1), torch.ones(4, dtype=dtype))


class TestSum(MultiProcessTestCase):
    def test_sum(self, device):  # On two fresh ranks: gloo on CPU, nccl on CUDA.
        torch.distributed.all_reduce(x := torch.ones((), device=device))
        self.assertEqual(x, self.world_size)
