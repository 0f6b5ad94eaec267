"""What the kit asks of torch's own devices about memory, on a mock of `torch.cuda`."""

import unittest
from unittest import mock

import torch

from torchtestkit._devices import KNOWN


class TestMemory(unittest.TestCase):
    def on_cuda(self, *, initialised):
        """Returns the count, and how often the workspaces were released."""
        cuda = mock.Mock(
            spec=(),
            is_initialized=lambda: initialised,
            device_count=lambda: 2,
            memory_allocated=[30, 12].__getitem__,
        )
        with (
            mock.patch.object(torch, "cuda", cuda),
            mock.patch.object(torch._C, "_cuda_clearCublasWorkspaces", create=True) as release,
        ):
            KNOWN["cuda"].release_workspaces()
            return KNOWN["cuda"].allocated(), release.call_count

    def test_every_index_counts(self):
        self.assertEqual(self.on_cuda(initialised=True), (42, 1))

    def test_an_unused_device_is_left_alone(self):
        self.assertEqual(self.on_cuda(initialised=False), (0, 0))

    def test_the_cpu_has_no_count(self):
        self.assertIsNone(KNOWN["cpu"].allocated())

    def test_torch_still_declares_the_private_call(self):
        with open(f"{torch.__path__[0]}/_C/__init__.pyi", encoding="utf-8") as stubs:
            self.assertIn("def _cuda_clearCublasWorkspaces(", stubs.read())
