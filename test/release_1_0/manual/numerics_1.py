import torch
from torchtestkit import DeviceTestCase


class TestLowPrecision(DeviceTestCase):
    def test_matmul(self):
        a, b = self.make_tensor(8, 64, dtype=torch.bfloat16), self.make_tensor(64, 8).bfloat16()
        exact = a.cpu().double() @ b.cpu().double()
        self.assertSQNR(a @ b, exact, min_db=45)
        self.assertAsAccurate(a @ b, (a[:, :, None] * b).sum(1), exact)

    def test_quantize(self):
        x = self.make_tensor(1000)
        self.assertMostlyEqual((x * (1 / 0.3)).round(), (x / 0.3).round(), max_mismatch=0.01)

    def test_gradients(self):
        self.assertGradcheck(torch.softmax, self.make_tensor(2, 3), -1, order=2, forward=True)
