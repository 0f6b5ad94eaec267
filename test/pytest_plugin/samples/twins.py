"""Tests that know nothing of the kit, and whose twins have something to compile."""

import os
import unittest

import pytest
import torch


def log(*words):
    with open(os.environ["SAMPLE_LOG"], "a") as file:
        print(*words, file=file)


def differs_when_compiled(x):
    return x + torch.compiler.is_compiling()


@pytest.fixture
def fresh(tmp_path):
    log("fresh")
    (tmp_path / "made once").mkdir()
    return []


def test_fresh(fresh):
    fresh.append(torch.ones(2) * 2)
    assert len(fresh) == 1


@pytest.mark.parametrize("n", iter([1]))
def test_parameter(n, request):
    assert request.node.callspec.params == {"n": 1}
    assert (torch.ones(2) * n).sum() == 2


def test_miscompiled(fresh):
    assert not fresh
    fresh.append(1)
    assert differs_when_compiled(torch.zeros(())) == 0


def test_no_tensor(): ...


def test_compile_is_in_its_name():
    log("never")


class TestPlain:
    def test_own_instance(self):
        assert not hasattr(self, "x")
        self.x = torch.ones(2) + 1


class TestBase(unittest.TestCase):
    def test_sum(self):
        self.assertEqual((torch.ones(2) + 1).sum(), 4)

    def test_replaced(self):
        self.assertEqual(differs_when_compiled(torch.zeros(())), 0)


class TestDerived(TestBase):
    test_sum = None

    def test_replaced(self):
        torch.ones(2).cos()
