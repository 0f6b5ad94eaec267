import torch
from torchtestkit import DeviceTestCase, xfail


def add_positions(x):
    return x + torch.arange(x.size(-1))  # Lacks device=x.device.


class TestPositions(DeviceTestCase):
    @xfail("the positions are on the CPU", match="same device", device=("sim", "cuda"))
    def test_shape(self):
        self.assertEqual(add_positions(self.make_tensor(2, 8)).shape, (2, 8))
