import collections
import dataclasses
import re
import unittest
import warnings
from unittest import mock

import numpy as np
import torch
from torch import tensor

import torchtestkit as kit
from test.support import Scenario

check = kit.TestCase()
nan, inf = float("nan"), float("inf")


class TestDesignCases(Scenario):
    """Section B of the design's cases, under the real runners."""

    source = """
        import dataclasses
        import numpy as np
        from torch import tensor
        nan, inf = float("nan"), float("inf")

        @dataclasses.dataclass
        class Box:
            inside: object

        class Sub(torch.Tensor): pass

        class MustFail(TestCase):
            def test_1(self): self.assertEqual(tensor([1, 2]), [1.9, 2.9])
            def test_2(self): self.assertEqual(tensor([255], dtype=torch.uint8), [-1])
            def test_3(self): self.assertEqual(tensor([inf]).half(), [1e6])
            def test_4(self): self.assertEqual(True, 2)
            def test_5(self): self.assertEqual(1e-8, -1e-8)
            def test_6(self): self.assertEqual(tensor([nan]), tensor([nan]))
            def test_7(self): self.assertEqual(tensor([[2]]), 2)
            def test_8(self): self.assertEqual(torch.ones(1, device="meta"), torch.ones(1))
            def test_9(self): self.assertEqual(tensor(2**24), tensor(2**24 + 1), atol=0.5, rtol=0)

            @tolerance(atol=1, rtol=0)
            def test_10(self): self.assertEqual(tensor(0.5), tensor(0.0), atol=0, rtol=0)

            def test_11(self): self.assertNotEqual(tensor([0.1]), tensor([0.1]).half())

        class MustWork(TestCase):
            @parametrize("wrap", [
                lambda x: Box({"a": {"b": x}}),
                lambda x: x.to_sparse(),
                lambda x: x * 1j,
                lambda x: x.to(torch.float8_e4m3fn),
                lambda x: x.as_subclass(Sub),
                lambda x: x.numpy(),
            ])
            def test_kind(self, wrap):
                one, same, two = (wrap(tensor([x])) for x in (1.0, 1.0, 2.0))
                self.assertEqual(one, same)
                self.assertNotEqual(one, two)
                self.assertEqual(one, two, atol=1.5)
                self.assertRaises(AssertionError, self.assertEqual, one, two)
                self.assertRaises(AssertionError, self.assertNotEqual, one, same)

            def test_empty(self):
                self.assertEqual(torch.empty(0, 3), torch.empty(0, 3))
                self.assertNotEqual(torch.empty(0, 3), torch.empty(0, 2))
    """

    def test_must_fail(self):
        self.check_all("MustFail.test_", {str(n): "failure" for n in range(1, 12)})

    def test_must_work(self):
        self.check_all("MustWork.test_", ["empty", *(f"kind_wrap_{n}" for n in range(6))])


@dataclasses.dataclass
class Batch:
    x: object
    note: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass
class Other:
    x: object


Point = collections.namedtuple("Point", "x y")
Size = collections.namedtuple("Size", "w h")


class TestVerdicts(unittest.TestCase):
    def equal(self, actual, expected, **options):
        check.assertEqual(actual, expected, **options)
        check.assertEqual(expected, actual, **options)

    def differ(self, actual, expected, **options):
        self.assertRaises(AssertionError, check.assertEqual, actual, expected, **options)
        self.assertRaises(AssertionError, check.assertEqual, expected, actual, **options)

    def test_plain_values_are_left_to_unittest(self):
        for pair in [([1], (1,)), (0.1 + 0.2, 0.3), ("a\nb", "a\nc"), ({1: 2}, {1: 3}), (nan, nan)]:
            with self.assertRaises(AssertionError) as ours:
                check.assertEqual(*pair, "note")
            with self.assertRaises(AssertionError) as theirs:
                self.assertEqual(*pair, "note")
            self.assertEqual(str(ours.exception), str(theirs.exception))
        self.differ(np.float32(1e-8), np.float32(-1e-8))
        check.assertNotEqual(1e-8, -1e-8)

    def test_plain_values_with_a_tolerance(self):
        self.equal({"loss": 1.0}, {"loss": 1.05}, atol=0.1)
        self.differ(2**70, 2**70 + 1, atol=0.5)
        self.differ(2**53 + 1, 2.0**53, atol=0.5, rtol=0)
        self.differ(10**400, 1.0, atol=1)
        self.differ(True, 2, atol=5)
        self.differ(inf, 1.0, atol=inf)
        self.equal([nan], [nan], equal_nan=True)
        self.differ([nan, 1e-9], [nan, 0.0], equal_nan=True)

    def test_tensors_against_python_data(self):
        self.equal(tensor([[0.1, 2]]).half(), [[0.1, 2]])
        self.equal(tensor([True, False]), (1, 0))
        self.equal(tensor([1, 2]), [tensor(1), 2])
        self.equal(tensor([2**63], dtype=torch.uint64), [2**63])
        self.equal(torch.arange(3), range(3))
        self.equal(torch.empty(2, 0), [[], []])
        self.equal(torch.eye(2).to_sparse(), [[1, 0], [0, 1]])
        self.equal(tensor(1), mock.ANY)
        self.differ(tensor(True), 2)
        self.differ(tensor(2**53 + 1), 2.0**53)
        self.differ(tensor([2**53, 1]), [2**53 + 1, 1.0])
        self.differ(tensor(-1), 2**64 - 1)
        self.differ(tensor(1.0), 1 + 1j)
        self.differ(tensor([1, 1]), 1)
        self.differ(tensor(1), [1])
        self.differ(tensor([[1], [2]]), [[1], [2, 3]])
        self.differ(tensor([1]), [tensor([1])])
        self.differ(torch.ones((), device="meta"), 1)
        for other in (None, "1", {1}, {0: 1}):
            self.differ(tensor([1]), other)

    def test_integers_are_never_rounded(self):
        self.differ(tensor(2**62), tensor(2**62 + 1), atol=0.5)
        self.differ(tensor(2**63 - 1), tensor(-(2**63)), atol=2)
        self.differ(*(tensor(x, dtype=torch.uint8) for x in (0, 255)), atol=2)
        self.equal(tensor(2**62), tensor(2**62 + 1), atol=1)
        self.differ(tensor(2**64 - 1, dtype=torch.uint64), tensor(-1), exact_dtype=False)

    def test_attributes(self):
        self.differ(tensor(1.0), tensor(1.0).double())
        self.equal(tensor(1.0), tensor(1), exact_dtype=False)
        self.differ(tensor(1.5), tensor(1), exact_dtype=False)
        self.differ(torch.ones(2, 1), torch.ones(2))
        self.differ(torch.eye(2), torch.eye(2).to_sparse())
        self.equal(torch.ones(2, device="meta"), torch.ones(2, device="meta"))
        self.differ(torch.ones(2, device="meta"), torch.ones(3, device="meta"))
        self.equal(torch.nn.Parameter(torch.ones(99)), torch.ones(99) + 1e-6)

    def test_sparse_tensors_are_compared_by_value(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            split = torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 5.0, 1.0], (2,))
        self.equal(split, tensor([5.0, 2.0]).to_sparse())
        self.differ(tensor([0.0, 1.0]).to_sparse(), tensor([1.0, 0.0]).to_sparse())

    def test_nested_tensors(self):
        def jagged(*sizes):
            return torch.nested.nested_tensor([torch.ones(n) for n in sizes], layout=torch.jagged)

        self.equal(jagged(1, 2), jagged(1, 2))
        self.differ(jagged(1, 2), jagged(2, 1))
        self.differ(jagged(1, 2), jagged(1, 2) * 2)

    def test_packed_dtypes_are_compared_by_their_bits(self):
        for dtype in (torch.bits8, torch.uint4, torch.float4_e2m1fn_x2):
            one, same, two = (tensor([x], dtype=torch.uint8).view(dtype) for x in (1, 1, 2))
            self.equal(one, same)
            self.differ(one, two)

    def test_arrays(self):
        self.equal(np.arange(4.0)[::-1], tensor([3.0, 2, 1, 0]).double())
        self.equal(np.array([1, 2], dtype=">i8"), np.broadcast_to(np.array([1, 2]), (2,)))
        self.equal(np.array(["a"]), np.array(["a"], dtype="U9"))
        self.equal(np.array(2), np.int8(2))
        self.differ(np.array(["a"]), np.array(["b"]))
        self.differ(np.ones(1), torch.ones(1))
        self.differ(np.ma.array([1], mask=[True]), np.array([1]))

    def test_structures(self):
        x = tensor(1.0)
        self.equal(Batch([x], "ignored"), Batch((x + 1e-7,)))
        self.equal(Point(x, "a"), (x, "a"))
        self.equal({1: x}.values(), [x])
        self.equal({1: x.repeat(2)}.items(), {1: x.repeat(2)}.items())
        self.equal(torch.ones(2).max(0), (x, tensor(0)))
        self.differ(Batch(x), Other(x))
        self.differ(Point(x, 1), Size(x, 1))
        self.differ([x, "a"], [x, "b"])
        self.differ([x, 10**9], [x, 10**9 + 1])
        self.differ([x], [x, x])
        self.differ({"a": x}, {"a": x, "b": x})
        self.differ(collections.defaultdict(lambda: x, b=x), {"a": x})

    def test_structures_that_hold_themselves(self):
        first, second = [tensor(1)], [tensor(1)]
        first.append(first)
        second.append(second)
        self.equal(first, second)

    def test_not_equal_needs_a_difference_in_values_or_shape(self):
        x = torch.eye(2)
        for same in (x.double(), x.to_sparse(), x + 1e-7, x.tolist(), x.bool(), x.to("meta")):
            self.assertRaises(AssertionError, check.assertNotEqual, x, same)
        for different in (x + 1, x[0], None):
            check.assertNotEqual(x, different)

    def test_a_bad_tolerance(self):
        for bad in (-1, nan, "1"):
            self.assertRaises(kit.UsageError, check.assertEqual, tensor(1), tensor(1), atol=bad)


class TestMessages(unittest.TestCase):
    def message(self, *values, **options):
        with self.assertRaises(AssertionError) as caught:
            check.assertEqual(*values, **options)
        return str(caught.exception)

    def test_path_count_place_and_values(self):
        expected = tensor([[1.0, 2.0], [3.0, 4.0]])
        actual = expected + tensor([[0, 0.25], [0.5, 0]])
        self.assertEqual(
            self.message({"a": [Batch(actual)]}, {"a": [Batch(expected)]}, "step 3"),
            "in ['a'][0].x: 2 of 4 elements differ, 50% (atol=1e-05, rtol=1.3e-06)\n"
            "  first at [0, 1]: actual 2.25, expected 2.0\n"
            "  worst at [1, 0]: actual 3.5, expected 3.0\n"
            "  would pass with atol=0.51, rtol=1.3e-06 or with atol=1e-05, rtol=0.17 : step 3",
        )

    def test_the_suggested_tolerances_pass(self):
        generator = torch.Generator().manual_seed(0)
        for dtype in (*kit.FLOATING, *kit.COMPLEX, torch.int32) * 20:
            expected = torch.rand(9, generator=generator) * 100 + 10
            actual = expected + torch.randn(9, generator=generator) * 3
            pair = actual.to(dtype), expected.to(dtype)
            advice = re.findall(r"with atol=(\S+), rtol=(\S+)", self.message(*pair))
            self.assertTrue(advice)
            for atol, rtol in advice:
                check.assertEqual(*pair, atol=float(atol), rtol=float(rtol))

    def test_nan(self):
        self.assertIn("equal_nan=True", self.message(tensor([nan]), tensor([nan])))
        self.assertIn("no tolerance would pass", self.message(tensor([nan]), tensor([1.0])))

    def test_many_differences_are_counted(self):
        self.assertIn("and 3 more", self.message([tensor(0)] * 8, [tensor(1)] * 8))
