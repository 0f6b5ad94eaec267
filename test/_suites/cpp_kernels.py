"""A user's file: two C++ kernels, each from two ordinary samples, right and with planted bugs."""

import itertools
from pathlib import Path

import torch
from torch.utils import cpp_extension

from torchtestkit import KernelTestCase, dtypes

SOURCE = Path(__file__).with_name("kernels.cpp")
cpp_extension.load("planted_kernels", [str(SOURCE)], extra_cflags=["-O1"], is_python_module=False)
ops, calls = torch.ops.planted_kernels, itertools.count()


def keep_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:-1])
    ctx.bug = inputs[-1]


def squares_backward(ctx, gradient):
    (x,) = ctx.saved_tensors
    result = 2 * x * gradient[:, None]
    if ctx.bug == "backward_varies":
        result = result * (1 + next(calls) % 2 * torch.finfo(x.dtype).eps)
    return result, None


def matmul_backward(ctx, gradient):
    (a, b), bug = ctx.saved_tensors, ctx.bug.removeprefix("backward_")
    return ops.matmul(gradient, b.T, bug), ops.matmul(a.T, gradient, bug), None


for name, backward, fake in [
    ("sum_of_squares", squares_backward, lambda x, bug: x.new_empty(x.size(0))),
    ("matmul", matmul_backward, lambda a, b, bug: a.new_empty(a.size(0), b.size(1))),
]:
    torch.library.register_autograd(f"planted_kernels::{name}", backward, setup_context=keep_inputs)
    torch.library.register_fake(f"planted_kernels::{name}", fake)


@dtypes(torch.float32, torch.float16, torch.bfloat16)
class TestSquares(KernelTestCase):
    def op(x):
        return ops.sum_of_squares(x, "")

    def reference(x):
        return x.square().sum(-1)

    def samples(self, device, dtype):
        yield (self.make_tensor(4, 32),)
        yield (self.make_tensor(8, 64),)


@dtypes(torch.float32, torch.float16, torch.bfloat16)
class TestMatmul(KernelTestCase):
    def op(a, b):
        return ops.matmul(a, b, "")

    def reference(a, b):
        return a @ b

    def samples(self, device, dtype):
        yield self.make_tensor(4, 16), self.make_tensor(16, 8)
        yield self.make_tensor(16, 16), self.make_tensor(16, 16)


PLANTED = {}
"""By suite: the test that must fail, what the failure must say, and the dtype."""


def plant(base, bug, test, *texts, dtype=torch.float32):
    kernel = ops.matmul if base is TestMatmul else ops.sum_of_squares
    members = {"op": lambda *tensors: kernel(*tensors, bug), "__module__": __name__}
    globals()[f"Test_{bug}"] = type(f"Test_{bug}", (base,), members)
    PLANTED[f"Test_{bug}"] = test, texts, dtype


plant(TestSquares, "write_past_the_output", "stays_in_bounds", "output", "1 element past its end")
plant(TestSquares, "write_before_the_output", "stays_in_bounds", "1 element before its start")
plant(TestSquares, "write_past_the_scratch", "stays_in_bounds", "allocated", "3 elements past its")
plant(TestSquares, "write_past_the_input", "stays_in_bounds", "args[0]", "1 element past its end")
plant(TestSquares, "read_past_the_input", "stays_in_bounds", "args[0]", "a read 1 element past")
plant(TestSquares, "read_before_the_input", "stays_in_bounds", "a read 1 element before")
plant(TestSquares, "last_row_unwritten", "stays_in_bounds", "output", "[3]", "not been written")
plant(
    TestSquares, "scratch_read_unwritten", "stays_in_bounds", "allocated", "[5]", "not been written"
)
plant(TestSquares, "no_columns_unwritten", "edge_sizes", "make_tensor(1, 0)")
plant(TestSquares, "no_rows_refused", "edge_sizes", "make_tensor(0, ")
plant(TestSquares, "odd_tail_dropped", "edge_sizes", "make_tensor(1, 1)")
plant(TestSquares, "one_column_not_squared", "edge_sizes", "make_tensor(1, 1)")
plant(TestSquares, "at_most_128_columns", "edge_sizes", "make_tensor(1, 1")
plant(TestSquares, "sum_in_low_precision", "edge_sizes", dtype=torch.bfloat16)
plant(TestSquares, "broadcast_taken_for_dense", "broadcast_inputs", "expand")
plant(TestSquares, "nan_dropped", "edge_values", "nan")
plant(TestSquares, "infinity_clamped", "edge_values", "inf")
plant(TestSquares, "zero_row_divides", "edge_values", "zero")
plant(TestSquares, "backward_varies", "same_gradients_twice", "the gradient by args[0]")
plant(TestMatmul, "whole_tile_written", "edge_sizes", "past its end")
plant(TestMatmul, "last_tile_unwritten", "edge_sizes", "not been written")
plant(TestMatmul, "odd_term_dropped", "edge_sizes", "make_tensor(1, 1), self.make_tensor(1, 1)")
plant(TestMatmul, "at_most_64_rows", "edge_sizes", "make_tensor(65, 1)")
plant(TestMatmul, "output_not_cleared", "stays_in_bounds", "not been written")
plant(TestMatmul, "zeros_skipped", "edge_values", "nan")
plant(TestMatmul, "products_summed_in_low_precision", "edge_sizes", dtype=torch.float16)
plant(TestMatmul, "backward_output_not_cleared", "stays_in_bounds", "backward")
