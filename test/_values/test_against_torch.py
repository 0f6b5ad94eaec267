"""`assertEqual` gives the verdict of `torch.testing.assert_close`, on seeded random pairs.

Differences gather around the tolerance, where a wrong fast path would show.
"""

import collections
import math
import random
import unittest
import warnings

import torch

import torchtestkit as kit
from test.support import slow_tier
from torchtestkit._values.compare import surely_close
from torchtestkit._values.compare.options import DEFAULT_BOUNDS

check = kit.TestCase()

EIGHT_BIT = (*kit.FLOAT8, torch.float8_e8m0fnu)
UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
QUANTIZED = (torch.quint8, torch.qint8, torch.qint32)
DENSE = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.t(),
    "sliced": lambda x: x[:, ::2],
    "expanded": lambda x: x[:1].expand(3, -1),
    "offset": lambda x: x[1:],
    "zero-dim": lambda x: x[0, 0],
    "empty": lambda x: x[:0],
    "conjugate": lambda x: x.conj(),
    "channels last": lambda x: x.view(1, 2, -1, 2).contiguous(memory_format=torch.channels_last),
}
SPARSE = {
    "coo": lambda x: x.to_sparse(),
    "hybrid coo": lambda x: x.to_sparse(1),
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "bsc": lambda x: x.to_sparse_bsc((2, 2)),
}


def passes(assertion, *values, **options):
    try:
        assertion(*values, **options)
    except AssertionError:
        return False
    return True


def draw_pair(rng, dtype, shape):
    """Two tensors, and the options to compare them with."""
    inexact = dtype in DEFAULT_BOUNDS
    options = {"equal_nan": rng.random() < 0.3}
    atol, rtol = DEFAULT_BOUNDS.get(dtype, (0, 0))
    if inexact and rng.random() < 0.5:
        atol, rtol = rng.choice([0, 1e-7, 1e-3, 0.5, 1e5]), rng.choice([0, 1e-7, 1e-2, 0.9, 2])
        options |= {"atol": atol, "rtol": rtol}
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    wide = torch.complex128 if dtype.is_complex else torch.float64
    expected = torch.randn(shape, dtype=wide, generator=generator)
    expected = expected * 10 ** rng.uniform(-8, 4.5) if inexact else (expected * 9).abs().round()
    expected[torch.rand(shape, generator=generator) < 0.2] = 0
    expected = expected.to(dtype).to(wide)
    allowed = atol + rtol * expected.abs() if inexact else torch.ones(shape)
    actual = expected + allowed * (expected != 0) * rng.choice([0, 0, 0.1, -0.6]) * inexact
    spot = tuple(rng.choice([0, size - 1, rng.randrange(size)]) for size in shape)
    near_one = 1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-9, -0.5)
    actual[spot] = expected[spot] + allowed[spot] * rng.choice([0, 1, near_one, -near_one, 3])
    if (dtype.is_floating_point or dtype.is_complex) and rng.random() < 0.2:
        largest = torch.finfo(dtype).max
        for side in rng.choice([[actual], [expected], [actual, expected]]):
            side[spot] = rng.choice([math.nan, math.inf, -math.inf, largest, -largest])
    return actual.to(dtype), expected.to(dtype), options


class TestAgainstAssertClose(unittest.TestCase):
    def setUp(self):
        self.rng, self.seen = random.Random(0), collections.Counter()
        quiet = warnings.catch_warnings()
        quiet.__enter__()
        self.addCleanup(quiet.__exit__, None, None, None)
        warnings.simplefilter("ignore")  # torch calls several of these dtypes and layouts beta.

    def agree(self, actual, expected, options, reference=lambda x: x):
        theirs = passes(
            torch.testing.assert_close, reference(actual), reference(expected), **options
        )
        ours = passes(check.assertEqual, actual, expected, **options)
        if ours != theirs:
            self.fail(f"ours {ours}, torch's {theirs} with {options}:\n{actual}\n{expected}")
        self.seen[ours] += 1
        bounds = (options["atol"], options["rtol"]) if "atol" in options else None
        self.seen["fast"] += surely_close(actual, expected, bounds) and not actual.equal(expected)

    def assert_seen(self, *outcomes):
        for outcome in outcomes:
            self.assertGreater(self.seen[outcome], 10, self.seen)

    def test_every_dtype_and_stride(self):
        for dtype in (*kit.ALL_DTYPES, *UNSIGNED, *EIGHT_BIT):
            for view in DENSE.values():
                for shape in [(4, 4), (12, 12)] * 8:
                    actual, expected, options = draw_pair(self.rng, dtype, shape)
                    self.agree(view(actual), view(expected), options)
        self.assert_seen(True, False, "fast")

    def test_the_edge_of_the_fast_path(self):
        for dtype in kit.FLOATING:
            for shape in [(1, 1), (9, 9)] * 600:
                self.agree(*draw_pair(self.rng, dtype, shape))
        self.assert_seen(True, False, "fast")

    @slow_tier
    def test_tensors_of_several_chunks(self):
        for dtype in kit.FLOATING * 25:
            actual, expected, options = draw_pair(self.rng, dtype, (520, 520))
            self.agree(actual.t(), expected.t().contiguous(), options)
        self.assert_seen(True, False, "fast")

    def test_sparse_layouts(self):
        for dtype in kit.ALL_DTYPES:
            for convert in list(SPARSE.values()) * 8:
                actual, expected, options = draw_pair(self.rng, dtype, (4, 4))
                self.agree(convert(actual), convert(expected), options)
        self.assert_seen(True, False)

    def test_quantized(self):
        for dtype in QUANTIZED * 30:
            *pair, options = draw_pair(self.rng, torch.int8, (4, 4))
            self.agree(
                *(torch.quantize_per_tensor(x.float(), 0.5, 0, dtype) for x in pair), options
            )
        self.assert_seen(True, False)

    def test_jagged(self):
        offsets = torch.tensor([0, 1, 4])
        for dtype in kit.FLOATING * 15:
            *pair, options = draw_pair(self.rng, dtype, (4, 4))
            self.agree(*(torch.nested.nested_tensor_from_jagged(x, offsets) for x in pair), options)
        self.assert_seen(True, False)

    def test_jagged_tensors_with_offsets_of_their_own(self):
        def jagged(*sizes):
            return torch.nested.nested_tensor([torch.ones(n) for n in sizes], layout=torch.jagged)

        self.assertTrue(passes(check.assertEqual, jagged(1, 2), jagged(1, 2)))
        self.assertFalse(passes(check.assertEqual, jagged(1, 2), jagged(2, 1)))

    def test_what_assert_close_takes_only_after_a_conversion(self):
        for _ in range(60):
            *pair, options = draw_pair(self.rng, torch.float32, (4, 4))
            self.agree(*(x.to_mkldnn() for x in pair), options, torch.Tensor.to_dense)
            *pair, _ = draw_pair(self.rng, torch.complex32, (4, 4))
            self.agree(*pair, {"atol": 1e-5, "rtol": 1e-3}, lambda x: x.to(torch.complex128))
        self.assert_seen(True, False)
