"""No check passes a constant, however small the right values are. Right operators still pass."""

import unittest

import torch
import torch.nn.functional as F
from torch.distributions import Laplace, Normal

import torchtestkit as kit
from test._values.kinds import Cache, jagged, quantised
from test._values.support import check, ignore_warnings


def problem(op, reference, *samples, test="matches_reference", dtype=torch.float32, **members):
    """Runs one test of a suite in this process, and returns the text of its failure or its skip."""

    def cast(x):
        return x.to(dtype) if type(x) is torch.Tensor else x

    members |= {"op": op, "reference": reference, "__module__": __name__}
    members["samples"] = lambda self, device, dtype: [tuple(map(cast, each)) for each in samples]
    marks = [kit.dtypes(dtype), kit.devices("cpu"), *members.pop("marks", ())]
    suite = type("Suite", (kit.OperatorTestCase,), members)
    for mark in marks:
        suite = mark(suite)
    try:
        suite(f"test_{test}_cpu_{str(dtype).removeprefix('torch.')}").debug()
    except AssertionError as error:
        return str(error)
    except unittest.SkipTest as skip:
        return f"skipped: {skip}"
    return ""


def with_slope(factor):
    """The identity, with a gradient that is `factor` times too large."""
    return lambda x: x.detach() + factor * (x - x.detach())


X = torch.linspace(1, 2, 40).view(5, 8)


class TestResults(unittest.TestCase):
    def test_zeros_a_double_and_a_constant_fail_at_any_scale(self):
        for dtype, scale in [
            (torch.float16, 2e-6),
            (torch.bfloat16, 1e-6),
            (torch.float32, 1e-9),
            (torch.float32, 1e-30),
            (torch.float64, 1e-200),
            (torch.complex64, 1e-9),
        ]:
            with self.subTest(dtype=dtype, scale=scale):

                def right(x, scale=scale):
                    return x * scale

                self.assertEqual(problem(right, right, (X,), dtype=dtype), "")
                for wrong in (lambda x: x * 0, lambda x: x * 2, lambda x: x * 0 + 1.5):
                    text = problem(lambda x, f=wrong: right(f(x)), right, (X,), dtype=dtype)
                    self.assertRegex(text, "(?s)^sample 1.*of the largest right value")

    def test_a_large_result_or_sample_does_not_hide_a_small_one(self):
        text = problem(lambda x: (x, x * 0), lambda x: (x, x * 1e-8), (X,))
        self.assertIn("in output[1]: the error is 100%", text)
        text = problem(lambda x: x * (x > 1e-6), torch.clone, (X,), (X * 1e-8,))
        self.assertIn("sample 2 of 2", text)

    def test_zeros_on_a_whole_sample_that_the_dtype_resolves(self):
        text = problem(lambda x: x.exp() * (x > -12), torch.exp, (X,), (X * -5 - 10,))
        self.assertRegex(text, "^sample 2 of 2")

    def test_a_double_far_out_on_a_tail(self):
        self.assertRegex(problem(lambda x: x.exp() * 2, torch.exp, (X - 30,)), "^sample 1")

    def test_a_constant_among_values_that_lie_close_together(self):
        def right(x):
            return (1 + x / 100) * 1e-6

        def constant(x):
            return x * 0 + 1.015e-6

        self.assertRegex(problem(constant, right, (X,)), "^sample 1")
        self.assertEqual(problem(constant, right, (X,), dtype=torch.bfloat16), "")

    def test_an_object_of_another_class(self):
        normal, laplace = (lambda x, cls=cls: cls(x, 1.0) for cls in (Normal, Laplace))
        self.assertIn("Laplace", problem(laplace, normal, (X,)))
        self.assertEqual(problem(normal, normal, (X,)), "")

    def test_a_python_float(self):
        text = problem(lambda x: (x, 0.0), lambda x: (x, x.sum().item() * 1e-10), (X,))
        self.assertIn("in output[1]", text)

    def test_a_layout_on_which_a_small_result_is_lost(self):
        def op(x):
            return x * 1e-9 * (x.stride() != (1, 5))

        text = problem(op, lambda x: x * 1e-9, (X,), test="noncontiguous_inputs")
        self.assertIn("the error is 100%", text)

    def test_a_result_that_is_rightly_zero(self):
        def residual(x):
            return x.sin() ** 2 + x.cos() ** 2 - 1

        for test in ("matches_reference", "gradients", "noncontiguous_inputs"):
            self.assertEqual(problem(residual, residual, (X,), test=test), "")

    def test_what_rounding_explains_needs_another_sample(self):
        def gelu(x):
            return x * (1 + torch.erf(x / 2**0.5)) / 2

        tail = (torch.tensor(-6.0),)
        self.assertRegex(problem(gelu, F.gelu, tail), "(?s)^skipped.*Add a sample with larger")
        self.assertEqual(problem(gelu, F.gelu, tail, (X,)), "")
        self.assertEqual(problem(gelu, F.gelu, tail, marks=[kit.tolerance(atol=1e-6)]), "")
        self.assertNotEqual(problem(gelu, F.gelu, tail, marks=[kit.tolerance(rtol=1e-3)]), "")


class TestGradients(unittest.TestCase):
    def test_in_a_suite(self):
        for shape in (lambda x, y: x * 1e-12 + y * 1e-12, lambda x, y: x * 1e-8 + y):
            for factor in (0, 1, 2):

                def op(x, y, shape=shape, factor=factor):
                    return shape(with_slope(factor)(x), y)

                text = problem(op, shape, (X, X + 1), test="gradients")
                self.assertEqual("the gradient by args[0]" in text, factor != 1, text)
                self.assertNotIn("skipped", text)

    def test_a_saturated_operator_asks_for_another_sample(self):
        sigmoid = torch.sigmoid, lambda x: 1 / (1 + (-x).exp())
        for dtype in (torch.float32, torch.bfloat16):
            options = {"test": "gradients", "dtype": dtype}
            for pair, x in [(sigmoid, X * 18), ((torch.tanh, torch.tanh), X * 10)]:
                self.assertRegex(problem(*pair, (x,), **options), "(?s)^skipped.*Add a sample")
                self.assertEqual(problem(*pair, (x,), (X,), **options), "")

    def test_a_gradient_that_is_partly_lost_on_a_tail(self):
        text = problem(F.gelu, F.gelu, (torch.linspace(-9, -6, 200),), test="gradients")
        self.assertRegex(text, "^(skipped|$)")

    def test_gradcheck_at_a_minimum(self):
        x = torch.tensor([1.0, 2.0])
        for fn, *args in [
            (F.mse_loss, x, x.clone()),
            (lambda x: ((x - 1) ** 2).sum(), torch.ones(300)),
            (torch.var, torch.ones(3)),
            (lambda x: x.relu() ** 2, torch.zeros(2)),
        ]:
            check.assertGradcheck(fn, *args, forward=True)

    def test_a_tie_has_several_right_gradients(self):
        sample = (torch.ones(2, 4),)
        text = problem(lambda x: x.max(1)[0], lambda x: x.amax(1), sample, test="gradients")
        self.assertEqual(text, "")

    def test_in_gradcheck(self):
        for x in (X[0], torch.linspace(1, 2, 300)):
            for shape in (lambda x, y: y * 1e-20, lambda x, y: (x, y * 1e-9)):
                check.assertGradcheck(lambda x, f=shape: f(x, x), x, forward=True)
                for wrong in (with_slope(0), with_slope(2)):
                    with self.assertRaisesRegex(AssertionError, "the gradient differs"):
                        check.assertGradcheck(lambda x, f=shape, g=wrong: f(x, g(x)), x)

    def test_in_forward_mode(self):
        class Tiny(torch.autograd.Function):
            forward = backward = staticmethod(lambda ctx, x: x * 1e-9)
            jvp = staticmethod(lambda ctx, x: x * 0)

        with self.assertRaisesRegex(AssertionError, "forward-mode derivative differs"):
            check.assertGradcheck(Tiny.apply, X[0], forward=True)

    def test_gradcheck_does_not_take_rounding_for_a_slope(self):
        for fn in (lambda x: x.softmax(0).sum() - 1, lambda x: x.sin() ** 2 + x.cos() ** 2):
            check.assertGradcheck(fn, X[0], order=2, forward=True)
        check.assertGradcheck(lambda x: x**3, torch.zeros(2), forward=True)


class TestKindsOfValue(unittest.TestCase):
    TESTS = "matches_reference", "gradients", "inputs_unchanged", "same_result_twice"

    def setUp(self):
        ignore_warnings(self)

    def test_a_right_operator_passes_and_a_wrong_one_fails(self):
        for name, op, sample in [
            ("objects", lambda cache, x: Cache(cache.keys * x), (Cache(X), X + 1)),
            ("coo", torch.sparse.mm, (X.tril().to_sparse(), X.t())),
            ("csr", torch.sparse.mm, (X.tril().to_sparse_csr(), X.t())),
            ("jagged", lambda a, x: a.sin() * x, (jagged(X), X[0])),
            ("quantised", lambda w, x: w.dequantize() * x, (quantised(X), X)),
        ]:
            with self.subTest(name):
                for test in (*self.TESTS, "noncontiguous_inputs"):
                    self.assertEqual(problem(op, op, sample, test=test), "")
                for test in self.TESTS[:2]:
                    text = problem(lambda a, x, op=op: op(a, x * 1.1), op, sample, test=test)
                    self.assertIn("elements differ", text)

    def test_a_change_inside_an_object_is_seen(self):
        def op(cache, x):
            return cache.keys.add_(x)

        text = problem(op, op, (Cache(X), X + 1), test="inputs_unchanged")
        self.assertIn("in args[0].keys", text)

    def test_each_call_gets_the_same_random_numbers_from_a_generator(self):
        def op(x, generator):
            return x + torch.rand(x.shape, generator=generator)

        self.assertEqual(problem(op, op, (X, torch.Generator())), "")

    def test_an_iterator_is_refused(self):
        for op, sample in [(iter, (X,)), (lambda x, _: x, (X, iter([X])))]:
            self.assertRaisesRegex(kit.UsageError, "using it up", problem, op, op, sample)
