"""Tests that know nothing of the kit. Their order matters."""

import os
import random
import time
import unittest

import pytest
import torch


def log(*words):
    with open(os.environ["SAMPLE_LOG"], "a") as file:
        print(*words, file=file)


def test_leaks():
    torch.set_default_dtype(torch.float64)


def test_after_the_leak():
    assert torch.get_default_dtype() is torch.float32


@pytest.mark.parametrize("n", [1, 2])
def test_seeded(n):
    log("seeded", torch.initial_seed(), torch.rand(()).item(), random.random())


def test_tidied_by_a_fixture(monkeypatch, tmp_path):
    monkeypatch.setenv("FROM_THE_BODY", "1")
    monkeypatch.chdir(tmp_path)


def test_between_hooks():
    assert os.environ["FROM_A_HOOK"] and torch.initial_seed() == 6


def test_after_the_hooks():
    assert "FROM_A_HOOK" not in os.environ


@pytest.fixture
def own_seed():
    torch.manual_seed(7)


def test_own_seed(own_seed):
    assert torch.initial_seed() == 7


@pytest.fixture(scope="class")
def in_doubles():
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(8)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("in_doubles")
class TestUnderAWideFixture:
    @pytest.mark.parametrize("n", [1, 2])
    def test_state(self, n):
        assert (torch.get_default_dtype(), torch.initial_seed()) == (torch.float64, 8)


@pytest.fixture(scope="module")
def asked_for_late():
    os.environ["LATE"] = "1"
    yield
    del os.environ["LATE"]


@pytest.mark.parametrize("n", [1, 2])
def test_late(request, n):
    request.getfixturevalue("asked_for_late")
    assert os.environ["LATE"]


@pytest.fixture
def reads_the_report(request):
    yield
    log("report", request.node.report_of_call.outcome)


def test_fails(reads_the_report):
    assert torch.ones(2).sum() == 3


@pytest.fixture
def broken():
    raise OSError("no set-up")


def test_broken_fixture(broken): ...


@pytest.mark.xfail(reason="theirs", raises=SystemExit)
def test_xfail():
    raise SystemExit


def test_skips():
    pytest.skip("theirs")


@pytest.mark.parametrize("n", [1, 2, 3])
def test_known(n):
    assert n == 3


def test_known_to_skip():
    log("never")


@pytest.mark.xfail
def test_hangs():
    time.sleep(100)


@pytest.fixture
def hangs_once(request, tmp_path):
    if request.param == "set-up":
        time.sleep(100)
    yield tmp_path
    if request.param == "teardown":
        time.sleep(100)


@pytest.mark.parametrize("hangs_once", ["set-up", "teardown", "never"], indirect=True)
def test_fixture_hangs(hangs_once, tmp_path, request):
    assert request.node.callspec.id[:3] in tmp_path.name


class TestUnittest(unittest.TestCase):
    def setUp(self):
        self.x = torch.ones(2)

    def test_leaks(self):
        torch.set_grad_enabled(False)

    def test_then(self):
        self.assertTrue(torch.is_grad_enabled())

    @unittest.expectedFailure
    def test_expected(self):
        self.fail()

    @unittest.skip("theirs")
    def test_skipped(self): ...

    def test_known(self):
        self.fail("known")

    def test_stale(self): ...
