"""A user's file with every kind of id and of verdict. It is frozen, as release 1.0 ran it."""

import enum
import unittest

import torch

import torchtestkit as kit

Mode = enum.Enum("Mode", "FAST EXACT")
VALUES = [0.5, -1, "a b", None, True, Mode.FAST, torch.int8, torch.device("cpu"), torch.strided]
VALUES += [dict, torch.sin, (1, "x"), [2, 3], torch.ones(1), lambda: 0]


class TestIds(kit.TestCase):
    def test_plain(self):
        self.assertIsNone(self.variant.device)

    @kit.parametrize("value", VALUES)
    def test_value(self, value):
        self.assertIs(self.variant.params["value"], value)

    @kit.parametrize("a,b", [(1, 2), (3, 4)])
    @kit.parametrize("c", [5, 6], ids=["five", None])
    @kit.parametrize("d", [7], ids=lambda d: f"is{d}")
    def test_stacked(self, a, b, c, d):
        self.assertEqual(sorted([d, c, b, a]), [a, b, c, d])


@kit.parametrize("n", [2])
class TestAxes(kit.DeviceTestCase):
    @kit.dtypes(kit.LOW_PRECISION, torch.int32, cuda=[torch.float64])
    @kit.parametrize("m", [3])
    def test_dtype(self, device, dtype, n, m):
        self.assertEqual(self.make_tensor(n, m).dtype, dtype)

    @kit.devices("cuda")
    def test_elsewhere(self):
        self.fail("There is no such device in this run.")

    @kit.always_compile
    def test_compiled(self):
        self.assertEqual(torch.ones(2).exp().log(), [1, 1])

    def test_seeded(self):
        self.assertEqual(torch.randint(1000, [3]), [775, 171, 806])


class TestRanks(kit.MultiProcessTestCase):
    @kit.world_sizes(1, 2)
    @kit.dtypes(torch.float32)
    def test_sum(self, dtype):
        torch.distributed.all_reduce(x := torch.ones((), dtype=dtype))
        self.assertEqual(x, self.world_size)

    def test_one_fails(self):
        self.assertEqual(self.rank, 0)


class TestVerdicts(kit.TestCase):
    def test_failure(self):
        self.assertEqual(torch.ones(2), torch.zeros(2))

    def test_error(self):
        raise KeyError("<a> & 'b'")

    def test_subtests(self):
        for n in range(3):
            with self.subTest(n=n):
                self.assertEqual(n, 0)

    @kit.skip("not today")
    def test_skip(self):
        self.fail()

    @kit.slow
    def test_slow(self):
        self.fail()

    @kit.requires(torch="<2")
    def test_requires(self):
        self.fail()

    @kit.xfail("a bug", raises=ZeroDivisionError, match="zero")
    def test_expected(self):
        raise ZeroDivisionError("by zero")

    @kit.xfail("a bug that is gone")
    def test_unexpected(self):
        self.assertTrue(True)


class TestKnown(kit.DeviceTestCase):
    """`known.toml` has an entry for each of these."""

    @kit.dtypes(kit.FLOATING)
    def test_by_dtype(self, dtype):
        self.assertGreater(dtype.itemsize, 2)

    @kit.parametrize("text", ["listed", "other"])
    def test_by_match(self, text):
        raise ValueError(f"{text} error")

    @kit.always_compile
    def test_by_compiled(self):
        self.assertEqual(torch.ones(()).exp().log(), 0 if self.compiled else 1)

    def test_by_device(self):
        self.fail()

    def test_by_torch(self):
        self.fail()

    def test_skipped(self):
        self.fail()

    def test_mended(self):
        self.assertTrue(True)


class TestPlain(unittest.TestCase):
    def test_it(self):
        self.assertTrue(True)
