import torch
from torchtestkit import TestCase, always_compile


class TestSoftmax(TestCase):
    @always_compile
    def test_against_its_definition(self):
        for width in (1, 7):
            x = torch.randn(width)
            with self.eager():
                expected = x.exp() / x.exp().sum()
            self.assertEqual(x.softmax(0), expected)
