"""The kit's marks on pytest's functions, and pytest's style on the kit's classes."""

import os
import time
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchtestkit as kit
from torchtestkit.assertions import assertEqual, assertNoLeaks, eager, make_tensor


def log(*words):
    with open(os.environ["SAMPLE_LOG"], "a") as file:
        print(*words, file=file)


@pytest.fixture(params=["theirs", "also theirs"])
def device(request):
    return request.param


@pytest.fixture
def ones(device, dtype):
    return torch.ones(2, device=device, dtype=dtype)


def test_unmarked(device):
    assert device.endswith("theirs")


@kit.timeout(100)
def test_no_word_of_devices(device):
    assert device.endswith("theirs")


@kit.skip("no doubles", dtype=torch.float64)
@kit.xfail("no mean", raises=RuntimeError, dtype=torch.int64)
@kit.dtypes(torch.float32, torch.float64, torch.int64)
def test_axes(ones, device, dtype):
    assert (device, ones.dtype, make_tensor(2).dtype) == ("cpu", dtype, dtype)
    ones.mean()


@pytest.mark.parametrize("a", [1, 2])
@kit.parametrize("b", [3])
def test_both_kinds(a, b=0):
    log("both", a, b)


@kit.skip("no halves", dtype=torch.float16)
@kit.xfail("too large", when=lambda variant: variant.params["n"] > 1)
@pytest.mark.parametrize("n,dtype", [(1, torch.float16), (1, torch.float32), (2, torch.float32)])
def test_rules_see_pytests_values(n, dtype):
    assert n == 1


@kit.devices("cuda")
def test_elsewhere(device):
    log("never")


@kit.devices("cdua")
def test_misspelt(device):
    log("never")


@pytest.mark.xfail
@kit.devices("cdua")
def test_misspelt_under_xfail(device):
    log("never")


@pytest.fixture
def sleepy(request):
    time.sleep(60 * (request.param == "setup"))
    yield
    time.sleep(60)


@pytest.mark.xfail
@pytest.mark.parametrize("sleepy", ["setup", "teardown"], indirect=True)
@kit.timeout(0.2)
def test_late_under_xfail(sleepy):
    pass


@kit.dtypes(torch.float32)
@pytest.mark.parametrize("dtype", [torch.float64])
def test_twice(dtype):
    log("never")


@pytest.fixture(scope="module")
def never():
    log("never")


@kit.slow
def test_slow(never): ...


@kit.requires(module="no_such_module")
def test_requires(never): ...


@kit.xfail("mended")
def test_stale(): ...


@kit.timeout(0.2)
def test_timeout():
    time.sleep(100)


@kit.tolerance(atol=0.1)
def test_tolerance():
    assertEqual(torch.tensor(1.05), torch.tensor(1.0))


def test_assertion_with_no_mark():
    assertEqual(make_tensor(2, low=1, high=1), torch.tensor([1.0, 2.0]))


@kit.timeout(100)
def test_could_not_check():
    with assertNoLeaks():
        pass
    log("went on")


@kit.timeout(100)
def test_calls_another():
    test_stale()


@kit.timeout(100)
def test_generator():
    yield


@kit.dtypes(torch.float32)
@given(n=st.integers(1, 3))
def test_property(dtype, n):
    assert make_tensor(n).shape == (n,)


@kit.always_compile
def test_always():
    x = torch.ones(2) * 2
    with eager():
        assertEqual(x, torch.ones(2) + 1)


@kit.dtypes(torch.float16, torch.float32)
class TestPlain:
    def test_method(self, dtype):
        log("method", dtype)

    @kit.dtypes(torch.int8)
    def test_own(self, dtype):
        log("method", dtype)

    class TestNested:
        def test_inner(self, dtype): ...


@pytest.fixture(params=[10, 20])
def tens(request):
    return request.param


@pytest.fixture
def doubled(n):
    return 2 * n


@pytest.mark.parametrize("n", [1, pytest.param(2, id="two", marks=pytest.mark.xfail(strict=True))])
class TestKit(kit.DeviceTestCase):
    def setUp(self):
        self.is_set_up = True

    def test_fixtures(self, device, doubled, tens, monkeypatch):
        monkeypatch.setenv("TIDIED", "1")
        log("kit", device, doubled, tens, self.is_set_up)
        assert doubled == 2


class TestKitToo(kit.TestCase):
    @mock.patch("os.getlogin")
    def test_decorated(self, getlogin, tmp_path):
        assert tmp_path.is_dir()

    @pytest.mark.parametrize("tens", [30], indirect=True)
    def test_indirect(self, tens):
        assert tens == 30

    def test_no_such_fixture(self, nowhere): ...

    def test_subtests(self, tmp_path):
        for n in (1, 2):
            with self.subTest(n=n):
                self.assertEqual(n, 1)
