"""The fast path never accepts what `torch.isclose` rejects, and does accept the common cases."""

import unittest
import warnings
from unittest import mock

import torch

from torchtestkit._values.compare import surely_close

nan, inf = float("nan"), float("inf")
FLOATING = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FEW, MANY, CHUNKS = 2, 100, 2**19 + 6


def among(size, actual, expected, dtype=torch.float32):
    """Two tensors of ones, but for their last elements."""
    pair = torch.ones(2, size, dtype=dtype)
    pair[0, -1], pair[1, -1] = actual, expected
    return pair[0].view(2, -1), pair[1].view(2, -1)


class TestQuick(unittest.TestCase):
    def test_equal_tensors(self):
        for dtype in (*FLOATING, torch.bool, torch.int64):
            self.assertIs(surely_close(*among(FEW, 0, 0, dtype)), True)
        self.assertTrue(surely_close(torch.nn.Parameter(torch.ones(1)), torch.ones(1)))

    def test_tensors_one_step_apart(self):
        for dtype in FLOATING:
            step = torch.finfo(dtype).eps
            self.assertTrue(surely_close(*among(FEW, 1 + step, 1, dtype), (2 * step, 0)), dtype)

    def test_it_leaves_the_rest_to_the_full_comparison(self):
        x, ones = torch.ones(2), torch.ones(2, dtype=torch.int64)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nested = torch.nested.nested_tensor([x])
        others = [1, x.double(), x.to_sparse(), nested, x.to("meta"), x[None], x[:1]]
        others.append(x.as_subclass(type("Sub", (torch.Tensor,), {})))
        for other in others:
            self.assertIs(surely_close(x, other), False)
            self.assertIs(surely_close(other, x), False)
        for pair in [(x.to("meta"),) * 2, (x * 1j, x * 2j), (ones, ones + 1)]:
            self.assertIs(surely_close(*pair), False)

    def test_it_accepts_nothing_for_lack_of_memory(self):
        for name in ("equal", "aminmax"):
            with mock.patch.object(torch, name, side_effect=torch.OutOfMemoryError):
                self.assertIs(surely_close(*among(MANY, 2, 1)), False)

    def test_the_formula(self):
        for size in (FEW, MANY):
            for actual, expected, bounds, close in [
                (1 + 1e-6, 1, None, True),
                (1 + 1e-4, 1, None, False),
                (8.9, 8, (1, 0), True),
                (9.1, 8, (1, 0), False),
                (6.9, 8, (1, 0), False),
                (10.9, 8, (1, 0.25), True),
                (-10.9, -8, (1, 0.25), True),
                (11.1, 8, (1, 0.25), False),
                (4.9, 8, (1, 0.25), False),
                (-8, 8, (1, 0), False),
                (0, 1e-30, (0, 0), False),
                (nan, 1, (inf, 0), False),
                (inf, 1, (inf, 0), False),
                (1, inf, (1, 0.5), False),
            ]:
                found = surely_close(*among(size, actual, expected), bounds)
                self.assertIs(found, close, (size, actual, expected, bounds))

    def test_a_nan_is_not_even_itself(self):
        x = torch.tensor([nan])
        self.assertFalse(surely_close(x, x))

    def test_what_overflows_in_the_dtype(self):
        for size in (FEW, MANY):
            self.assertFalse(surely_close(*among(size, 6e4, -6e4, torch.half), (6.5e4, 0.99)))
            self.assertFalse(surely_close(*among(size, 9, 0, torch.half), (1, 1e6)))

    def test_what_isclose_rejects_by_rounding_alone(self):
        generator = torch.Generator().manual_seed(0)
        for dtype in (torch.float16, torch.bfloat16, torch.float32):
            info = torch.finfo(dtype)
            for scale, atol, rtol in [
                (0.1, 0.7, 0),
                (1, 0, 0.7),
                (1, 0.3, 0.7),
                (info.tiny / 16, 0, 0.7),
            ]:
                expected, noise = torch.rand(2, 500, dtype=torch.float64, generator=generator)
                expected = (expected * scale).to(dtype)
                allowed = atol + rtol * expected.double()
                actual = (expected + allowed * (1 + (noise - 0.5) * 4 * info.eps)).to(dtype)
                share = (actual.double() - expected).abs() / allowed
                share[torch.isclose(actual, expected, rtol, atol)] = inf
                for n in share.topk(3, largest=False).indices:
                    for size in (FEW, MANY) if share[n] < inf else ():
                        pair = among(size, actual[n], expected[n], dtype)
                        self.assertFalse(surely_close(*pair, (atol, rtol)), (pair, atol, rtol))

    def test_every_chunk_counts(self):
        self.assertTrue(surely_close(*among(CHUNKS, 1 + 1e-6, 1)))
        self.assertFalse(surely_close(*among(CHUNKS, 2, 1)))
