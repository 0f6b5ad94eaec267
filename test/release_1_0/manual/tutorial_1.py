import torch
from torchtestkit import FLOATING, LOW_PRECISION, DeviceTestCase, dtypes, parametrize, tolerance


def causal_mean(x):
    steps = torch.arange(1, len(x) + 1)  # A bug: this is always on the CPU.
    return x.cumsum(0) / steps


@dtypes(FLOATING)
class TestCausalMean(DeviceTestCase):
    @parametrize("length", [1, 64])
    @tolerance(atol=0.01, dtype=LOW_PRECISION)
    def test_ends_with_the_mean(self, length):
        x = self.make_tensor(length)
        self.assertEqual(causal_mean(x)[-1], x.mean())
