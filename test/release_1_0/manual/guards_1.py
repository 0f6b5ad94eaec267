import torch
from torchtestkit import DeviceTestCase, isolated


class TestIndex(DeviceTestCase):
    @isolated
    def test_out_of_range(self, device):
        with self.assertDeviceAssert():
            torch.ones(3, device=device)[torch.tensor([7], device=device)]
