import torch
from torchtestkit import DeviceTestCase


class TestLayer(DeviceTestCase):
    def setUp(self):
        self.layer = torch.nn.GRUCell(4, 4, device=self.device)
        self.x = self.make_tensor(2, 4, low=-1, high=1)

    def test_gradients(self):
        self.assertGradcheck(self.layer, self.x)  # By the input and the parameters, in float64.

    def test_compiles(self):
        self.assertCompiledMatchesEager(self.layer, self.x)  # Outputs, buffers and gradients.
