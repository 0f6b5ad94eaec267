"""Variants, precision, leaks and a timeout, which all leave their process in working order."""

from __future__ import annotations

import time
from collections.abc import Iterator

import torch

from torchtestkit import DeviceTestCase, OperatorTestCase, dtypes, timeout

kept: list[torch.Tensor] = []


class Variants(DeviceTestCase):
    @dtypes(torch.float32, torch.float16, torch.int64)
    def test_sum(self, device: str, dtype: torch.dtype) -> None:
        x = self.make_tensor(8)
        self.assertEqual((x.device, x.dtype), (torch.device(device), dtype))
        self.assertEqual((x + x).cpu(), x.cpu() * 2)
        self.assertNotEqual(x + 1, x)


@dtypes(torch.float32)
class Precision(OperatorTestCase):
    op = reference = torch.nn.functional.conv2d

    def samples(self, device: str, dtype: torch.dtype) -> Iterator[tuple[torch.Tensor, ...]]:
        yield self.make_tensor(4, 32, 16, 16), self.make_tensor(32, 32, 3, 3)


class Leak(DeviceTestCase):
    def test_clean(self) -> None:
        self.make_tensor(64, 64) @ self.make_tensor(64, 64)  # cuBLAS keeps a workspace.

    def test_leaking(self) -> None:
        kept.append(self.make_tensor(1024))


class Timeout(DeviceTestCase):
    @timeout(0.5)
    def test_1_spinning(self) -> None:
        end = time.monotonic() + 15
        while time.monotonic() < end:
            pass

    def test_2_next(self) -> None:
        self.assertEqual(self.make_tensor(2).numel(), 2)
