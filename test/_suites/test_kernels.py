"""Kernel suites: planted memory and edge bugs are caught, and torch's own operators pass."""

import importlib
import shutil
import unittest
from unittest import mock

import torch

import torchtestkit as kit
from test._suites import right_kernels
from test._suites.support import InProcess, rules_of
from test.support import slow_tier
from torchtestkit._suites.kernels import overflow

ADDED = [rule for rule in rules_of(kit.KernelTestCase) if rule != "index_overflow"]
DTYPES = torch.float32, torch.float16, torch.bfloat16


def suite_of(op, reference=lambda x: x * 2, shapes=((4, 8),), base=kit.KernelTestCase, **members):
    members.setdefault("samples", lambda self, *_: [tuple(map(self.make_tensor, shapes))])
    members |= {"op": op, "reference": reference, "__module__": __name__}
    return type("Suite", (base,), members)


def raw(tensor, start, count):
    """Reaches into memory as a pointer does, counting from the tensor's first element."""
    return tensor.detach().as_strided([count], [1], tensor.storage_offset() + start)


def writes_past(x):
    out = torch.empty_like(x)
    raw(out, 0, x.numel() + 2).zero_()
    return out.copy_(x * 2)


@torch.library.custom_op("test_kernels::registered", mutates_args=())
def registered(x: torch.Tensor) -> torch.Tensor:
    return writes_past(x)


class TestBounds(InProcess):
    def test_a_failure_has_the_tensor_the_side_and_the_distance(self):
        def skips_a_row(x):
            out = torch.empty_like(x)
            out[:3] = x[:3] * 2
            return out

        for op, text in [
            (writes_past, "in output: a write 2 elements past its end"),
            (registered, "in output: a write 2 elements past its end"),
            (lambda x: x * 2 + 0 * raw(x, -5, 1), "in args[0]: a read 5 elements before its start"),
            (lambda x: torch.fmax(x, raw(x, 32, 1)), "in args[0]: a read 1 element past its end"),
            (skips_a_row, "has not been written reaches output at [3, 0]"),
        ]:
            self.check(suite_of(op, differentiable=False), "stays_in_bounds", "failure", text)

    def test_autograd_through_a_write_into_a_slice_is_no_stray_access(self):
        def padded(x):
            out = x.new_empty(len(x), x.size(1) + 3)
            out[:, 3:] = x
            return out[:, 3:].mul_(2)

        self.check(suite_of(padded), "stays_in_bounds", "pass")

    def test_bytes_get_their_largest_value(self):
        suite = suite_of(lambda x: x.maximum(raw(x, 3, 1)), torch.clone)
        suite.samples = lambda *_: [(torch.tensor([5, 6, 7], dtype=torch.int8),)]
        self.check(suite, "stays_in_bounds", "failure", "1 element past its end")

    def test_alignment_is_kept(self):
        def aligned(x):
            assert x.data_ptr() % 64 == torch.empty_like(x).data_ptr() % 64 == 0
            return x * 2

        self.check(suite_of(aligned), "stays_in_bounds", "pass")


class TestEdges(InProcess):
    def test_the_line_gives_the_bounds_of_integers_in_full(self):
        def samples(self, device, dtype):
            yield (torch.tensor([10_001, 50_256]),)

        suite = suite_of(lambda x: x * (2 if len(x) < 17 else 3), samples=samples)
        self.check(suite, "edge_sizes", "failure", "low=10001, high=50257")

    def test_a_failure_shrinks_to_a_line_that_fails_as_a_sample(self):
        def up_to_16(x):
            return torch.cat([x[:, :16] * 2, x[:, 16:]], 1)

        for op, rule, code in [
            (up_to_16, "edge_sizes", "Sample(self.make_tensor(1, 17))"),
            (lambda x: x.nan_to_num() * 2, "edge_values", "Sample(self.make_tensor(1, 1).put("),
        ]:
            text = self.check(suite_of(op), rule, "failure", f"samples(): yield {code}")
            line = text.partition("samples(): yield ")[2].partition("\n")[0]

            def samples(self, device, dtype, line=line):
                yield eval(line, {"Sample": kit.Sample, "torch": torch}, locals())

            self.check(suite_of(op, samples=samples), "matches_reference", "failure")

    def test_two_tails_at_once(self):
        suite = suite_of(lambda x: x * 2 + (x.numel() % 2 and x.numel() > 1))
        self.check(suite, "edge_sizes", "failure")

    def test_integers_of_any_size(self):
        suite = suite_of(lambda x: x >> 3, lambda x: x // 8)
        suite.samples = lambda *_: [(torch.tensor([2**63 - 1, -(2**63)]),)]
        self.check(suite, "edge_sizes", "pass")

    def test_a_precondition_is_kept_and_listed(self):
        def in_eights(x):
            assert x.size(1) % 8 == 0 and x.isfinite().all()
            return x * 2

        suite = suite_of(
            in_eights, precondition=lambda x: x.size(1) % 8 == 0 and x.isfinite().all()
        )
        for rule in ("edge_sizes", "edge_values"):
            self.check(suite, rule, "pass")
            self.check(suite_of(in_eights), rule, "failure", "precondition")
        self.check(suite, "precondition", "skip", "7 for the size 8", "nan in args[0]")
        self.check(suite_of(in_eights, precondition=lambda x: False), "precondition", "failure")

    def test_a_backward_pass_that_spoils_what_it_saved(self):
        class Spoils(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.slope = torch.full_like(x, 2)
                return x * 2

            @staticmethod
            def backward(ctx, gradient):
                return ctx.slope.mul_(gradient)

        self.check(suite_of(Spoils.apply), "same_gradients_twice", "failure", "second backward")

    @slow_tier
    def test_an_index_that_wraps(self):
        def wraps(x):
            return (x.flatten()[torch.arange(x.numel()) % 2**15] * 2).view(x.shape)

        with mock.patch.object(overflow, "LIMIT", 2**15):
            self.check(suite_of(lambda x: x * 2), "index_overflow", "pass")
            self.check(suite_of(wraps), "index_overflow", "failure", "wrong in the last 128")
            self.check(suite_of(torch.sum, torch.sum), "index_overflow", "skip", "treats apart")
            self.check(suite_of(lambda x: x * 2, shapes=((4, 1152),)), "index_overflow", "pass")
            bounded = suite_of(wraps, precondition=lambda x: x.numel() < 2**15)
            self.check(bounded, "index_overflow", "skip", "the precondition refuses")

    @slow_tier
    def test_a_count_in_32_bits_on_a_sample_of_full_size(self):
        def wraps(x):
            out, count = torch.zeros_like(x), x.numel() % 2**31
            torch.neg(x.view(-1)[:count], out=out.view(-1)[:count])
            return out

        right, wrong = (kit.dtypes(torch.int8)(suite_of(x, torch.neg)) for x in (torch.neg, wraps))
        text = self.check(right, "index_overflow", "pass or skip", dtype=torch.int8)
        if "free memory" in text:
            self.skipTest(text)
        self.assertEqual(text, "")
        self.check(wrong, "index_overflow", "failure", "in the last 128", dtype=torch.int8)

    def test_sizes_indices_and_arguments_follow_each_other(self):
        self.check(right_kernels.Test_embedding, "edge_sizes", "pass", dtype=torch.float32)
        flat = suite_of(lambda x, n: x.view(-1, n)[:, :8], lambda x, n: x.view(len(x), n))
        flat.samples = lambda self, *_: [(self.make_tensor(4, 8), 8)]
        flat.precondition = lambda x, n: x.numel()
        self.check(flat, "edge_sizes", "failure", "Sample(self.make_tensor(1, 9), 9)")

    def test_a_naive_reference_is_no_reason_to_fail_a_stable_kernel(self):
        self.check(right_kernels.Test_softmax, "edge_values", "pass", dtype=torch.float32)
        stable = suite_of(lambda x: x.logsumexp(1), lambda x: x.exp().sum(1).log())
        self.check(stable, "edge_values", "pass")

    @slow_tier
    def test_torchs_own_operators_pass(self):
        suites = [x for name, x in vars(right_kernels).items() if name.startswith("Test_")]
        self.assertGreaterEqual(len(suites), 60)
        for suite in suites:
            for dtype in (torch.float32, torch.float16):
                for rule in [*rules_of(kit.OperatorTestCase), *ADDED]:
                    with self.subTest(suite.__name__, rule=rule, dtype=dtype):
                        self.check(suite, rule, "pass or skip", dtype=dtype)


class TestOperatorSuite(InProcess):
    def test_float8_inputs_are_exact(self):
        for factor, verdict in ((1, "pass"), (1.01, "failure")):
            suite = suite_of(
                lambda a, b, factor=factor: a.float() @ b.float() * factor,
                lambda a, b: a.double() @ b.double(),
                shapes=((4, 64), (64, 4)),
                base=kit.OperatorTestCase,
            )
            dtype = torch.float8_e4m3fn
            self.check(kit.dtypes(dtype)(suite), "matches_reference", verdict, dtype=dtype)

    def test_a_small_step_that_is_not_taken(self):
        def step(p):
            p.mul_(0.988)

        for op, verdict in ((step, "pass"), (lambda p: None, "failure")):
            suite = suite_of(op, step, base=kit.OperatorTestCase, mutates=(0,))
            dtype = torch.bfloat16
            self.check(kit.dtypes(dtype)(suite), "matches_reference", verdict, dtype=dtype)

    def test_opcheck_gets_other_layouts_and_lets_nan_match_nan(self):
        @torch.library.custom_op("test_kernels::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x.contiguous() * 2

        twice.register_fake(lambda x: torch.empty_like(x))
        suite = suite_of(twice, differentiable=False)
        if torch.__version__ >= "2.9":  # The opcheck of torch 2.8 compares no strides on the CPU.
            self.check(suite, "opcheck", "failure", "with inputs that are transposed")
        suite.samples = lambda *_: [(torch.tensor([1, torch.nan]),)]
        self.check(suite, "opcheck", "pass")


@slow_tier
@unittest.skipUnless(shutil.which("c++") and shutil.which("ninja"), "needs c++ and ninja")
class TestCppKernels(InProcess):
    @classmethod
    def setUpClass(cls):
        cls.file = importlib.import_module("test._suites.cpp_kernels")  # This compiles them.

    def test_each_planted_bug_is_caught_by_its_test(self):
        self.assertGreaterEqual(len(self.file.PLANTED), 20)
        for name, (rule, texts, dtype) in self.file.PLANTED.items():
            with self.subTest(name):
                self.check(getattr(self.file, name), rule, "failure or error", *texts, dtype=dtype)

    def test_the_right_ones_pass(self):
        for suite in (self.file.TestSquares, self.file.TestMatmul):
            for dtype in DTYPES:
                for rule in [*rules_of(kit.OperatorTestCase), *ADDED]:
                    with self.subTest(suite.__name__, rule=rule, dtype=dtype):
                        verdict = "skip" if rule == "precondition" else "pass"
                        self.check(suite, rule, verdict, dtype=dtype)
