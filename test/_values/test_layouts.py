"""Tensors that are not dense numbers on the CPU."""

import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import torch
from torch import tensor

from test._values.support import Comparing, check
from torchtestkit._values.plain import readings


class Elsewhere(torch.Tensor):
    """Acts as a tensor on another device would: it meets no other until it is moved."""

    device = torch.device("cuda", 0)

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if sum(isinstance(value, torch.Tensor) for value in args) > 1:
            raise RuntimeError("Expected all tensors to be on the same device")
        return super().__torch_function__(function, types, args, kwargs)


class Shard(torch.Tensor):
    def full_tensor(self):
        return self.as_subclass(torch.Tensor).repeat(2)


class TestLayouts(Comparing):
    def setUp(self):
        quiet = warnings.catch_warnings()
        quiet.__enter__()
        self.addCleanup(quiet.__exit__, None, None, None)
        warnings.simplefilter("ignore")  # torch calls several of these layouts beta.

    def same_values(self, actual, expected):
        self.assertRaises(AssertionError, check.assertNotEqual, actual, expected)
        self.assertRaises(AssertionError, check.assertNotEqual, expected, actual)

    def test_devices(self):
        here, there = torch.ones(2), torch.ones(2).as_subclass(Elsewhere)
        self.equal(here, there)
        self.differ(here * 2, there)
        self.differ(here, there, exact_device=True)
        self.equal([here], [here], exact_device=True)
        self.equal([large := torch.ones(20_000)], [large], exact_device=True)

    def test_meta_tensors(self):
        meta = torch.ones(2, device="meta")
        self.differ(meta, torch.ones(2))
        self.same_values(meta, torch.ones(2))
        self.same_values(meta, [1, 1])

    def test_a_dtensor_is_gathered(self):
        shard = torch.ones(1).as_subclass(Shard)
        name = "torch.distributed.tensor"
        with mock.patch.dict(sys.modules, {name: SimpleNamespace(DTensor=Shard)}):
            self.equal(shard, torch.ones(2))
            self.equal(shard, [1, 1])
            self.assertEqual(readings(shard)[""].shape, (2,))
        with mock.patch.dict(sys.modules, {name: None}):
            self.differ(shard, torch.ones(2))

    def test_a_failure_does_not_touch_autograd(self):
        with torch.autograd.graph.saved_tensors_hooks(lambda x: 1 / 0, lambda x: x):
            self.differ(torch.ones(2, requires_grad=True), torch.zeros(2))

    def test_sparse_tensors_are_compared_by_value(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            split = torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 5.0, 1.0], (2,))
        self.equal(split, tensor([5.0, 2.0]).to_sparse())
        self.differ(tensor([0.0, 1.0]).to_sparse(), tensor([1.0, 0.0]).to_sparse())
        self.differ(tensor([5.0, 3.0]).to_sparse(), split)
        self.differ(tensor([1.0, 1.0]).to_sparse(), tensor([1.0, 0.0]).to_sparse())

    def test_sparse_indices_differ_whatever_the_tolerance(self):
        text = self.message(tensor([0.0, 1.0]).to_sparse(), tensor([9.0, 0.0]).to_sparse(), atol=2)
        self.assertEqual(text, "in .indices(): first at [0, 0]: actual 1, expected 0")

    def test_a_batch_dimension_is_not_a_dense_one(self):
        values = tensor([[1.0, 2.0], [3.0, 4.0]])
        batch = torch.sparse_csr_tensor([[0, 1, 2]] * 2, [[0, 1]] * 2, values, (2, 2, 2))
        hybrid = torch.sparse_csr_tensor([0, 1, 2], [0, 1], values, (2, 2, 2))
        self.assertFalse(batch.to_dense().equal(hybrid.to_dense()))
        self.differ(batch, hybrid)
        text = self.message(batch, hybrid * 2)
        self.assertEqual(text, "dense dimensions differ: actual 0, expected 1")

    def test_sparse_dtypes_that_torch_cannot_add(self):
        def split(last, dtype):
            return torch.sparse_coo_tensor([[1, 1, 0]], tensor([1, 1, last], dtype=dtype), (2,))

        for dtype, one, other in [
            (torch.float8_e4m3fn, 1.0, 1.5),
            (torch.complex32, 1j, 2j),
            (torch.uint64, 2**63, 2**63 + 1),
        ]:
            self.equal(split(one, dtype), split(one, dtype))
            self.differ(split(one, dtype), split(other, dtype))

    def test_how_values_are_stored_is_no_difference_for_not_equal(self):
        x = tensor([[1.0, 0.0]])
        with_a_zero = torch.sparse_coo_tensor([[0, 0], [0, 1]], [1.0, 0.0], (1, 2))
        self.differ(with_a_zero, x.to_sparse())
        self.same_values(with_a_zero, x.to_sparse())
        self.same_values(x.to_sparse_csr(), x.to_sparse())
        check.assertNotEqual(x.to_sparse(), (x * 2).to_sparse())

    def test_complex_halves(self):
        one, near, far = (tensor([x], dtype=torch.complex32) for x in (1j, 1.001j, 1.01j))
        self.equal(one, near)
        self.differ(one, far)
        large, opposite = (tensor([x], dtype=torch.complex32) for x in (6e4j, -6e4j))
        self.equal(large, opposite, atol=0, rtol=3)  # Their difference overflows the dtype.

    def test_quantized_tensors(self):
        x = tensor([1.0, 2.0])
        coarse, fine = (torch.quantize_per_tensor(x, step, 0, torch.qint8) for step in (1, 0.5))
        by_channel = torch.quantize_per_channel(x, x, tensor([0, 0]), 0, torch.qint8)
        self.equal(coarse, fine)
        self.equal(coarse, x, exact_dtype=False)
        self.differ(coarse, x + 1, exact_dtype=False)
        self.differ(coarse, by_channel)
        self.same_values(coarse, by_channel)

    def test_packed_dtypes_are_compared_by_their_bits(self):
        for dtype in (torch.bits8, torch.uint4, torch.float4_e2m1fn_x2):
            one, same, two = (tensor([x], dtype=torch.uint8).view(dtype) for x in (1, 1, 2))
            self.equal(one, same)
            self.differ(one, two)
            self.differ(one, one.view(torch.uint8), exact_dtype=False)
            text = self.message(one, two.view(torch.uint8), exact_dtype=False)
            self.assertEqual(text, f"dtypes differ: actual {dtype}, expected torch.uint8")

    def test_nested_tensors(self):
        def nested(*sizes):
            return torch.nested.nested_tensor([torch.ones(n) for n in sizes])

        self.equal(nested(1, 2), nested(1, 2))
        self.equal(nested(1, 2), [[1], [1, 1]])
        self.equal(nested(1, 1), [[1], [1]])
        self.differ(nested(1, 2), [[1], [1, 2]])
        self.differ(nested(1, 2), nested(2, 1))
        self.differ(nested(1, 2), nested(1, 2) * 2)
        self.differ(nested(1, 2), nested(1))
        self.differ([nested(1, 2000)], None)  # It has no shape to show in place of its numbers.
