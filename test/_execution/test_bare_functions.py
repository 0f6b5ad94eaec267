"""The engine runs a function that belongs to no class: here, compiled, isolated and on ranks."""

import os
import time
import unittest

import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

import torchtestkit as kit
from test._execution.bare_functions import verdict
from test._execution.support import machine


@kit.isolated
def crashes():
    os._exit(3)


def sums(device):
    dist.all_reduce(x := torch.ones((), device=device))
    assert x == 2
    assert dist.get_rank() == 0, "not the first"


class TestBareFunctions(unittest.TestCase):
    def check(self, function, kind, text="", switches=None, **variant):
        with machine(**switches or {}):
            (event,) = verdict(function, **variant)
        said = [str(event.error or event.reason), *getattr(event.error, "__notes__", ())]
        self.assertEqual(event.kind.value, kind, said)
        self.assertIn(text, "\n".join(said))

    def test_each_ending(self):
        self.check(lambda: None, "pass")
        self.check(lambda: 1 / 0, "error", "division by zero")
        self.check(lambda: self.fail("no"), "failure", "no")
        self.check(lambda: (yield), "error", "a generator is not run")
        self.check(lambda device: self.fail(device), "failure", "cpu", device="cpu")

    def test_rules(self):
        self.check(kit.skip("not now")(lambda: 1 / 0), "skip", "not now")
        self.check(kit.xfail("a bug")(lambda: 1 / 0), "expected failure")
        self.check(kit.xfail("a bug")(lambda: None), "failure", "Remove the mark")
        self.check(kit.timeout(0.05)(lambda: time.sleep(30)), "failure", "its timeout")

    def test_guards(self):
        strict = {"strict_state": True}
        self.check(lambda: torch.set_default_dtype(torch.half), "failure", "dtype was", strict)
        self.assertEqual(torch.get_default_dtype(), torch.float32)

    def test_a_property(self):
        @settings(database=None)
        @given(st.integers(0, 100))
        def small(n):
            assert n < 10, n

        self.check(small, "failure", "n=10")

    def test_evidence_and_triage(self):
        def computes():
            assert torch.ones(2).cos().sum() > 0

        def is_wrong():
            assert torch.ones(2).cos().sum() < 0

        eager = {"compile_backend": "eager"}
        self.check(computes, "pass", "", eager, compiled=True)
        self.check(lambda: None, "skip", "captured no computation", eager, compiled=True)
        self.check(is_wrong, "failure", "also fails when not compiled", eager, compiled=True)

    def test_in_children(self):
        self.check(crashes, "error", "the isolated process exited with status 3")
        self.check(sums, "failure", "rank 1: not the first", device="cpu", world_size=2)
