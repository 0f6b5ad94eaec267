"""Tests on ranks: a collective, an empty test to time, a crash and a deadlock."""

from __future__ import annotations

import os
import signal

import torch
import torch.distributed as dist

from torchtestkit import MultiProcessTestCase, _devices, timeout

IMPORTED_BY = os.getpid()

_device = _devices.KNOWN[_devices.selected()[0]]
_has_two = not _device.one_per_rank or _device.count() > 1


class Group(MultiProcessTestCase):
    world_size = 2 if _has_two else 1

    def test_1_collective(self, device: str) -> None:
        x = torch.full((2,), self.rank + 1.0, device=device)
        dist.all_reduce(x)
        self.assertEqual(x, [sum(range(self.world_size + 1))] * 2)
        self.assertEqual(dist.get_backend(), _device.backend)

    def test_2_start(self) -> None:
        self.assertEqual(dist.get_world_size(), self.world_size)

    def test_3_forked(self) -> None:
        if os.getpid() == IMPORTED_BY:
            self.skipTest("this rank is a fresh interpreter")


@timeout(20)
class Trouble(MultiProcessTestCase):
    backend = None if _has_two else "gloo"  # gloo's ranks can share one GPU.

    def test_1_crash(self, device: str) -> None:
        if self.rank == 1:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        dist.all_reduce(x := torch.ones((), device=device))
        x.item()

    def test_2_deadlock(self, device: str) -> None:
        x = torch.ones(4, device=device)
        if self.rank == 0:
            dist.all_reduce(x)
        else:
            dist.broadcast(x, 0)
        x.tolist()
