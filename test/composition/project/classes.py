"""The tests that every runner finds: the kit's classes, and a plain one to adopt."""

import unittest

import bodies
import torch
import torch.distributed as dist

from torchtestkit import DeviceTestCase, MultiProcessTestCase, parametrize


class Kit(DeviceTestCase):
    @parametrize("ending", bodies.ENDINGS)
    def test_kit(self, device, ending):
        x = bodies.scale(torch.ones(2, device=device))
        with self.eager():
            bodies.check(self._testMethodName, ending, x)


class Ranks(MultiProcessTestCase):
    @parametrize("ending", bodies.ENDINGS)
    def test_kitranks(self, device, ending):
        dist.all_reduce(x := bodies.scale(torch.ones(2, device=device)))
        with self.eager():
            bodies.check(self._testMethodName, ending, x)


class Plain(unittest.TestCase):
    pass


def _plain_test(ending):
    def test(self):
        x = bodies.scale(torch.ones(2, device=bodies.default_device()))
        bodies.check(self._testMethodName, ending, x)

    return test


for _ending in bodies.ENDINGS:
    setattr(Plain, f"test_plainclass_{_ending}", _plain_test(_ending))
