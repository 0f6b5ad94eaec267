import torch
from torchtestkit import DeviceTestCase, snapshot


class TestSnapshots(DeviceTestCase):
    def test_tensors(self, device):
        x = torch.arange(3.0, device=device)
        self.assertExpectedInline(
            snapshot({"p": x.softmax(0), "best": x.argmax()}),
            """{'p': float32[3] [0.09, 0.2447, 0.6652], 'best': int64[] 2}""",
        )

    def test_graph(self, device):
        x = torch.ones(2, device=device)
        self.assertExpectedInline(
            snapshot(self.capture_graph(lambda x: x.sin() + 1, x)),
            """\
x: float32[2] = input
sin: float32[2] = x.sin()
add: float32[2] = operator.add(sin, 1)
return add""",
        )
