import torch
from torchtestkit import OperatorTestCase, Sample, dtypes, never_compile, tolerance


@never_compile("to keep this example quick")
@dtypes(torch.float16, torch.float32)
class TestLogSumExp(OperatorTestCase):
    op = torch.logsumexp

    def reference(x, dim, keepdim=False):
        return x.exp().sum(dim, keepdim=keepdim).log()

    def samples(self, device, dtype):
        yield self.make_tensor(4, 33), 1
        yield Sample(self.make_tensor(2, 5, low=20, high=90), 0, keepdim=True).named("large")

    @tolerance(atol=0.05, dtype=torch.float16)
    def test_gradients(self):
        super().test_gradients()
