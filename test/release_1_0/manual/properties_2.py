import torch
from torchtestkit import TestCase


class TestLinear(TestCase):
    def test_repr(self):
        self.assertExpectedInline(
            repr(torch.nn.Linear(2, 3)), """Linear(in_features=2, out_features=3, bias=True)"""
        )
