"""Tests that ruin their device or their process, each between tests that should not suffer."""

from __future__ import annotations

import os
import threading

import torch

from torchtestkit import DeviceTestCase, _devices, timeout


def use(device: str) -> None:
    assert torch.ones(2, device=device).sum().item() == 2


def index_out_of_bounds(device: str) -> None:
    """The result is never read, so a GPU says nothing until somebody waits for it."""
    torch.ones(3, device=device)[torch.tensor([7], device=device)]


class Assert(DeviceTestCase):
    def test_1_before(self, device: str) -> None:
        use(device)

    def test_2_culprit(self, device: str) -> None:
        index_out_of_bounds(device)

    def test_3_after(self, device: str) -> None:
        use(device)


class Restart(DeviceTestCase):
    def test_1_culprit(self, device: str) -> None:
        if device == "cpu":
            os._exit(7)
        index_out_of_bounds(device)

    def test_2_after(self, device: str) -> None:
        use(device)


class Kernel(DeviceTestCase):
    @timeout(0.5)
    def test_endless(self, device: str) -> None:
        rescue = threading.Timer(25, os._exit, [0])  # The kit should act long before this does.
        rescue.daemon = True
        rescue.start()
        if self.device_type == "cuda" and not _devices.KNOWN["cuda"].is_simulated:
            torch.cuda._sleep(2**40)  # This keeps one of the GPU's threads busy, for minutes.
            torch.cuda.synchronize()
        else:
            torch.set_num_threads(1)
            torch.ones((), device=device).expand(2**22, 2**22).sum().item()
