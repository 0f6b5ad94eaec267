"""One small computation, for a compiled variant."""

from __future__ import annotations

import torch

from torchtestkit import DeviceTestCase


def silu(x: torch.Tensor) -> torch.Tensor:
    return x * x.sigmoid()


class Compiled(DeviceTestCase):
    def test_silu(self) -> None:
        x = self.make_tensor(64)
        with self.eager():
            expected = torch.nn.functional.silu(x)
        self.assertEqual(silu(x), expected)
