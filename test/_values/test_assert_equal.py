import collections
import dataclasses
import decimal
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from torch import tensor

import torchtestkit as kit
from test._values.support import Comparing, check, inf, nan
from test.support import ABSENT, needs
from torchtestkit._values.compare import Options, holds_array, mismatches
from torchtestkit._values.foreign import from_array

if "numpy" not in ABSENT:
    import numpy as np


@dataclasses.dataclass
class Batch:
    x: object
    note: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass
class Other:
    x: object


Point = collections.namedtuple("Point", "x y")
Size = collections.namedtuple("Size", "w h")


class TestVerdicts(Comparing):
    def test_plain_values_are_left_to_unittest(self):
        for pair in [([1], (1,)), (0.1 + 0.2, 0.3), ("a\nb", "a\nc"), ({1: 2}, {1: 3}), (nan, nan)]:
            with self.assertRaises(AssertionError) as ours:
                check.assertEqual(*pair, "note")
            with self.assertRaises(AssertionError) as theirs:
                self.assertEqual(*pair, "note")
            self.assertEqual(str(ours.exception), str(theirs.exception))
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
        self.differ(tensor([[1], [2]]), [[1], 2])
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

    def test_containers_of_different_kinds(self):
        x = tensor(1)
        self.differ({0: x}, [x])
        self.differ([0, x], {0: 0, 1: x})
        self.differ([x, []], [x, {}])
        self.differ([x, ["a"]], [x, "a"])
        self.differ({1: x}.items(), {1: x})
        self.differ(Other(x), collections.namedtuple("Other", "x")(x))
        self.equal(Point(x, 1), collections.namedtuple("Place", "x y")(x, 1))

    def test_other_objects_are_equal_as_they_are_in_a_list(self):
        x, unequal_to_itself = tensor(1), decimal.Decimal("nan")
        self.equal([x, {1}, Other], [x, {1}, Other])
        self.equal([x, unequal_to_itself], [x, unequal_to_itself])
        self.differ([x, SimpleNamespace(_fields=(), n=1)], [x, SimpleNamespace(_fields=(), n=2)])
        self.differ(x, torch.Tensor)
        check.assertNotEqual(x, int)

    def test_a_difference_is_found_wherever_it_recurs(self):
        one, two = [tensor(1)], [tensor(2)]
        self.assertEqual(len(mismatches([one, one], [two, two], Options())), 2)

    def test_a_list_that_holds_nothing_but_itself(self):
        loop = []
        loop.append(loop)
        self.assertFalse(holds_array(loop))
        self.differ(tensor([[1]]), loop)

    def test_without_numpy(self):
        with mock.patch.dict(sys.modules, numpy=None):
            self.equal([tensor(1), 2], [1, 2])


class TestTolerances(Comparing):
    def test_the_defaults_are_those_of_the_docs(self):
        for dtypes, bounds in [
            ((torch.float16, torch.complex32), (1e-5, 1e-3)),
            ((torch.bfloat16,), (1e-5, 1.6e-2)),
            ((torch.float32, torch.complex64), (1e-5, 1.3e-6)),
            ((torch.float64, torch.complex128), (1e-7, 1e-7)),
            ((*kit.INTEGRAL, torch.bool, *kit.FLOAT8), (0, 0)),
        ]:
            self.assertEqual({Options().bounds(dtype) for dtype in dtypes}, {bounds})
        self.assertEqual(Options().bounds(torch.float64, torch.bfloat16), (1e-5, 1.6e-2))

    def test_a_call_beats_a_mark_which_beats_the_default(self):
        double, mark = torch.float64, {"override": (3, None)}
        for options, dtypes, bounds in [
            (mark, [double], (3, 1e-7)),
            (mark, [torch.complex128], (3, 1e-7)),
            (mark, [torch.int64], (0, 0)),
            (mark, [double, torch.bool], (1e-7, 1e-7)),
            (mark | {"atol": 0}, [double], (0, 1e-7)),
            (mark | {"rtol": 2}, [double], (1e-7, 2)),
            (mark | {"defaults": {double: (4, 5)}}, [double], (3, 5)),
        ]:
            self.assertEqual(Options(**options).bounds(*dtypes), bounds, (options, dtypes))

    def test_options_are_strict_unless_they_say_otherwise(self):
        for pair in [(tensor(nan), tensor(nan)), (tensor(1), tensor(1.0))]:
            self.assertTrue(mismatches(*pair, Options()))

    def test_one_formula_for_every_kind_of_number(self):
        """`|actual - expected| <= atol + rtol * |expected|`, at its edge and just past it."""
        for name, of_actual, of_expected in [
            ("Python's", int, float),
            ("integers", tensor, tensor),
            ("floats", lambda n: tensor(float(n)), lambda n: tensor(float(n))),
            ("float8", *[lambda n: tensor(float(n)).to(torch.float8_e4m3fn)] * 2),
            ("a tensor and Python's", lambda n: tensor(float(n)), int),
        ]:
            for actual, expected, atol, rtol, close in [
                (10, 8, 2, 0, True),
                (11, 8, 2, 0, False),
                (13, 8, 3, 0.25, True),
                (14, 8, 3, 0.25, False),
                (-3, -8, 3, 0.25, True),
                (-2, -8, 3, 0.25, False),
                (4, 8, 0, 0.5, True),
                (8, 4, 0, 0.5, False),
                (1, 0, 0, 2, False),
            ]:
                options = Options(atol, rtol)
                found = mismatches(of_actual(actual), of_expected(expected), options)
                self.assertEqual(not found, close, (name, actual, expected, atol, rtol))

    def test_an_infinite_rtol_does_not_undo_atol_at_zero(self):
        check.assertEqual(1, 0, atol=1, rtol=inf)
        check.assertEqual(tensor(1), tensor(0), atol=1, rtol=inf)

    def test_nan_and_infinity_for_every_kind_of_number(self):
        for of_actual, of_expected in [(float, float), (tensor, tensor), (tensor, float)]:
            for actual, expected, close, with_equal_nan in [
                (inf, inf, True, True),
                (inf, -inf, False, False),
                (1.0, inf, False, False),
                (nan, nan, False, True),
                (nan, 1.0, False, False),
                (1.0, 1.0, True, True),
            ]:
                pair = of_actual(actual), of_expected(expected)
                (self.equal if close else self.differ)(*pair, rtol=0.5)
                (self.equal if with_equal_nan else self.differ)(*pair, rtol=0.5, equal_nan=True)
        self.equal(*[tensor(nan).to(torch.float8_e5m2)] * 2, equal_nan=True)

    def test_complex_numbers(self):
        self.equal(1 + 2j, 4 + 6j, atol=5, rtol=0)
        self.differ(1 + 2j, 1 - 2j, atol=1)

    def test_the_bound_is_rounded_to_the_dtype_as_torch_rounds_it(self):
        pair, just_under_the_gap = (tensor(1 + 2**-10).half(), tensor(1.0).half()), 0.0009765
        torch.testing.assert_close(*pair, atol=just_under_the_gap, rtol=0)
        self.equal(*pair, atol=just_under_the_gap, rtol=0)

    def test_what_a_mismatch_holds(self):
        for pair in [(nan, 1.0), (tensor(nan), tensor(1.0))]:
            (found,) = (mismatch.finding for mismatch in mismatches(*pair, Options()))
            self.assertEqual((found.count, found.total, found.atol_needed), (1, 1, inf))

    def test_python_numbers_beside_a_tensor(self):
        x = tensor(1)
        self.equal([x, 1], [x, 1 + 1e-8])
        self.differ([x, 1.0], [x, 1 + 1e-6])

    def test_a_tensors_dtype_sets_the_tolerance_item_by_item_too(self):
        self.equal(tensor(1000.5).half().unsqueeze(0), range(1000, 1001))
        self.equal(tensor(1e20).bfloat16(), 10**20)
        self.differ(tensor([10**9]), range(10**9 + 1, 10**9 + 2))

    def test_the_gap_between_large_integers_is_exact(self):
        for dtype, number in [
            (torch.int64, 2**32 - 1),
            (torch.int64, -(2**32) - 1),
            (torch.int64, 2**62 + 511),  # The next double is 1,024 away.
            (torch.uint64, 2**63 + 2**33 - 1),
        ]:
            pair = tensor(number, dtype=dtype), tensor(number + 2, dtype=dtype)
            self.equal(*pair, atol=2)
            self.differ(*pair, atol=1.5)
        self.equal(tensor(2**62 + 2**10), 2.0**62 + 2**10)
        self.equal(tensor(2**63 + 2**11, dtype=torch.uint64), 2.0**63 + 2**11)


@needs("numpy")
class TestNumpy(Comparing):
    def test_arrays(self):
        self.equal(np.arange(4.0)[::-1], tensor([3.0, 2, 1, 0]).double())
        self.equal(np.array([1, 2], dtype=">i8"), np.broadcast_to(np.array([1, 2]), (2,)))
        self.equal(np.array(["a"]), np.array(["a"], dtype="U9"))
        self.equal(np.array(2), np.int8(2))
        self.differ(np.array(["a"]), np.array(["b"]))
        self.differ(np.ones(1), torch.ones(1))
        self.differ(np.ma.array([1], mask=[True]), np.array([1]))
        self.differ(np.float32(1e-8), np.float32(-1e-8))
        self.equal(np.ones(1), np.full(1, 2.0), atol=1.5)
        check.assertNotEqual(np.ones(1), np.zeros(1))
        self.assertRaises(AssertionError, check.assertNotEqual, np.ones(1), np.ones(1))

    def test_an_array_and_a_number(self):
        self.assertIn("actual [2], expected []", self.message(np.ones(2), 1))

    def test_memory_is_shared_only_where_torch_can_read_it_as_it_lies(self):
        x = np.arange(8.0).reshape(2, 4)
        fixed, repeated = x.copy(), np.lib.stride_tricks.as_strided(x, (2,), (0,))
        fixed.flags.writeable = False
        odd_steps = np.zeros(3, dtype=[("value", "c16"), ("pad", "f8")])["value"]
        unaligned = np.zeros(9, np.uint8)[1:].view(np.float64)
        for is_shared, arrays in [
            (True, [x, x.T, repeated, np.ones(2, np.uint8)]),
            (False, [x[::-1], fixed, odd_steps, unaligned]),
        ]:
            for array in arrays:
                made = from_array(array)
                self.assertEqual(made.tolist(), array.tolist())
                self.assertEqual(made.data_ptr() == array.ctypes.data, is_shared, array)
        self.assertIsNone(from_array(np.zeros(2, dtype=[])))

    def test_arrays_that_torch_has_no_dtype_for(self):
        text = np.array(["a"])
        self.equal(text, ["a"])
        self.differ(text, ["b"])
        self.differ(np.empty((0, 2), object), np.empty((0, 3), object))
        self.differ(text, text.astype(object))
        self.equal(text, text.astype(object), exact_dtype=False)
        self.differ(np.empty(0, "U1"), np.empty(0, "S1"))
        self.equal(np.ma.array([1.0]), tensor([1.0]).double())
        self.differ(np.ma.array([1.0]), tensor([1.0]))
