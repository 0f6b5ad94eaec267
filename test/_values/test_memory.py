"""Large tensors are read piece by piece: in little memory, and with the verdicts of a whole."""

import contextlib
import functools
import math
import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from test._values.support import Comparing, check, ignore_warnings, nan
from torchtestkit._values.pieces import blocks

ROWS, COLUMNS = 700, 300


class Allocations(TorchDispatchMode):
    """Finds the most bytes that new tensors hold at any one time."""

    def __init__(self, *old):
        super().__init__()
        self.known = {x.untyped_storage().data_ptr() for x in old}
        self.now = self.peak = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        storage = result.untyped_storage() if isinstance(result, torch.Tensor) else None
        if storage is not None and storage.data_ptr() not in self.known:
            self.known.add(storage.data_ptr())
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self.free, storage.data_ptr(), storage.nbytes())
        return result

    def free(self, address, size):
        self.known.discard(address)
        self.now -= size


class TestMemory(Comparing):
    def setUp(self):
        ignore_warnings(self)

    def test_no_check_takes_another_tensors_worth(self):
        checks = [
            check.assertEqual,
            functools.partial(check.assertEqual, atol=2, equal_nan=True),
            check.assertNotEqual,
            functools.partial(check.assertMostlyEqual, max_mismatch=0.1),
            functools.partial(check.assertSQNR, min_db=90),
        ]
        for dtype in (torch.float32, torch.complex64, torch.int64):
            shape = 1024, 4096 // dtype.itemsize
            actual, expected = (torch.full(shape, n, dtype=dtype).t() for n in (1, 2))
            for compare in checks:
                with Allocations(actual, expected) as seen, contextlib.suppress(AssertionError):
                    compare(actual, expected)
                self.assertTrue(0 < seen.peak < actual.nbytes, (dtype, compare, seen.peak))

    def test_blocks_cover_a_tensor_once_and_in_order(self):
        for shape in [(), (0, 9), (50,), (7, 8), (2, 3, 11), (3, 1, 2, 4)]:
            x = torch.arange(math.prod(shape)).view(shape)
            for limit in (1, 5, 24):
                parts = [(offset, x[index].flatten()) for offset, index in blocks(shape, limit)]
                self.equal(torch.cat([part for _, part in parts]), x.flatten())
                for offset, part in parts:
                    self.assertLessEqual(len(part), limit)
                    self.equal(part, torch.arange(offset, offset + len(part)))

    def test_a_failure_tells_of_all_the_pieces(self):
        expected = torch.full((COLUMNS, ROWS), 4.0).t()
        actual = expected.clone()
        actual[100, 7], actual[400, 299], actual[699, 0] = 5, 6, 4.5
        self.assertEqual(
            self.message(actual, expected).splitlines(),
            [
                "3 of 210,000 elements differ, 0.00143% (atol=1e-05, rtol=1.3e-06)",
                "  first at [100, 7]: actual 5.0, expected 4.0",
                "  worst at [400, 299]: actual 6.0, expected 4.0",
                "  would pass with atol=2.1, rtol=1.3e-06 or with atol=1e-05, rtol=0.51",
            ],
        )
        db = 20 * math.log10(expected.norm() / (actual - expected).norm())
        check.assertSQNR(actual, expected, min_db=db - 0.01)
        with self.assertRaisesRegex(AssertionError, r"worst at \[400, 299\]"):
            check.assertSQNR(actual, expected, min_db=db + 0.01)
        expected[0, 0] = expected[699, 9] = nan
        self.assertIn("equal_nan=True", self.message(expected, expected))

    def test_quantized_tensors_in_pieces(self):
        x = torch.rand(ROWS, COLUMNS, generator=torch.Generator().manual_seed(0))
        scales, zeros = torch.linspace(0.01, 0.02, COLUMNS), torch.arange(COLUMNS) % 5
        for quantized in [
            torch.quantize_per_tensor(x, 0.01, 3, torch.quint8),
            torch.quantize_per_channel(x, scales, zeros, 1, torch.qint8),
        ]:
            values = quantized.dequantize()
            with Allocations(values) as seen:
                self.equal(quantized, values, exact_dtype=False)
            self.assertLess(seen.peak, values.nbytes)
            values[-1, -1] += 1e-3
            self.assertIn("[699, 299]", self.message(quantized, values, exact_dtype=False))

    def test_a_quantized_tensor_with_two_numbers_in_a_byte_is_not_sliced(self):
        x = torch.rand(ROWS, COLUMNS, generator=torch.Generator().manual_seed(0))
        packed = torch.quantize_per_tensor(x, 0.1, 0, torch.quint4x2)
        self.equal(packed, packed.dequantize(), exact_dtype=False)

    def test_sparse_tensors_that_would_not_fit_as_dense_ones(self):
        def sparse(column, value):
            return torch.sparse_coo_tensor([[1, 5], [2, column]], [100.0, value], (10**5, 10**7))

        check.assertNotEqual(sparse(7, 1.0), sparse(8, 1.0).to_sparse_csr())
        self.assertRaises(AssertionError, check.assertNotEqual, sparse(7, 0.0), sparse(8, 0.0))
        check.assertSQNR(sparse(7, 1.0), sparse(7, 0.0), min_db=39.9)
        with self.assertRaisesRegex(AssertionError, r"2 of 1,000,000,000,000 .*\n.*at \[5, 7\]"):
            check.assertMostlyEqual(sparse(7, 1.0), sparse(8, 1.0), max_mismatch=0)
        self.differ(sparse(7, 1.0), [[0]])

    def test_large_sparse_tensors_with_dense_rows_or_beside_dense_ones(self):
        x = torch.zeros(ROWS, COLUMNS)
        x[5] = 1
        other = x.clone()
        other[5, 7] = 2
        for expected in (other.to_sparse(1), other):
            with self.assertRaisesRegex(AssertionError, r"at \[5, 7\]"):
                check.assertSQNR(x.to_sparse(1), expected, min_db=90)

    def test_of_equal_differences_the_first_is_the_worst(self):
        actual = torch.zeros(ROWS, COLUMNS)
        actual[0, 0] = actual[-1, -1] = 1
        self.assertNotIn("worst", self.message(actual, actual * 0))

    def test_a_full_device_does_not_change_the_verdict(self):
        full = torch.OutOfMemoryError("no room")
        answer = torch.tensor([True, False])
        with (
            mock.patch("torch.equal", side_effect=full),
            mock.patch("torch.isclose", side_effect=[full, answer]),
        ):
            self.assertIn("1 of 2 elements", self.message(torch.ones(2), torch.tensor([1.0, 2.0])))
