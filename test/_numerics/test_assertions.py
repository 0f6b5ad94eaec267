"""The assertions on accuracy and gradients: what passes, what fails, and what they then say."""

import copy
import dataclasses
import functools
import math
import random
import re

import torch
import torch.nn.functional as F

import torchtestkit
from test.support import ABSENT, needs
from torchtestkit import UsageError, tolerance

NAN, INF = math.nan, math.inf


def t(*values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype)


@dataclasses.dataclass
class Output:
    hidden: torch.Tensor


class Checks(torchtestkit.TestCase):
    __test__ = False

    def fails(self, text):
        return self.assertRaisesRegex(AssertionError, re.escape(text))

    def misused(self, text):
        return self.assertRaisesRegex(UsageError, re.escape(text))


class TestWhatIsNeverEqual(Checks):
    def test_modules_and_generators(self):
        model = torch.nn.Linear(1, 1)
        twin = copy.deepcopy(model)
        for pair, text in [
            ((model, twin), "Compare their state_dict()"),
            ((model.parameters(), twin.parameters()), "list(model.parameters())"),
        ]:
            with self.misused(text):
                self.assertNotEqual(*pair)
            with self.fails(text):
                self.assertEqual(*pair)
        self.assertEqual(model, model)

    def test_inside_containers(self):
        model = torch.nn.Linear(1, 1)
        for pair, text in [
            ((list(model.parameters()), model.parameters()), "list(model.parameters())"),
            ((model.parameters(), ()), "list(model.parameters())"),
            (([1, model], (1, copy.deepcopy(model))), "state_dict()"),
            (({"w": [t(0, 0)]}, {"w": [0]}), "full_like(x, 0"),
        ]:
            with self.misused(text):
                self.assertNotEqual(*pair)
        self.assertNotEqual([model, t(0), {"a": t(0)}], [model, t(1), {"b": 0}])
        self.assertNotEqual([t(0)], [0, 0])
        one, other = [t(0)], [t(1)]
        one.append(one), other.append(other)
        self.assertNotEqual(one, other)

    def test_what_merely_differs_is_no_misuse(self):
        model, other = torch.nn.Linear(1, 1), object()
        for one in (model, model.parameters(), [1], {"a": 1}, object(), memoryview(b"")):
            for pair in [(one, other), (other, one), (one, 0)]:
                self.assertNotEqual(*pair)

    def test_a_module_with_its_own_equality(self):
        class Alike(torch.nn.Module):
            def __eq__(self, other):
                return isinstance(other, Alike)

        self.assertEqual(Alike(), Alike())
        self.assertNotEqual(torch.nn.ReLU(), Alike())

    def test_a_number_and_a_tensor_with_dimensions(self):
        for pair in [(t(0, 0), 0), (0.0, t(0))]:
            with self.misused("full_like(x, 0"):
                self.assertNotEqual(*pair)
        self.assertNotEqual(t(1, 2).sum(), 0)

    @needs("numpy")
    def test_the_same_from_numpy(self):
        zeros = t(0, 0).numpy()
        for pair in [(zeros, 0), (t(0), zeros[0])]:
            with self.misused("full_like(x, 0"):
                self.assertNotEqual(*pair)


class TestSQNR(Checks):
    def test_the_threshold(self):
        self.assertSQNR(t(3.03, 4.04), t(3, 4), min_db=39.9)
        with self.fails("the SQNR is 39.9 dB, and at least 40.1 dB is needed\n  worst at [1]: "):
            self.assertSQNR(t(3.03, 4.0401), t(3, 4), min_db=40.1)

    def test_at_any_scale_and_dtype(self):
        for scale in (1e-300, 1e300, 1j):
            self.assertSQNR(t(1.01, 1) * scale, t(1, 1) * scale, min_db=40)
            with self.fails("is 23.0 dB"):
                self.assertSQNR(t(1.1, 1) * scale, t(1, 1) * scale, min_db=40)
        x = torch.randn(1000)
        self.assertSQNR(x.to(torch.float8_e4m3fn), x if "numpy" in ABSENT else x.numpy(), min_db=28)
        with self.fails("dB is needed"):
            self.assertSQNR(t(60000, -60000, dtype=torch.half), t(6e4, 6e4).half(), min_db=1)

    def test_a_large_tensor_does_not_hide_a_small_one(self):
        large = torch.ones(1000)
        with self.fails("in ['b'].hidden: the SQNR is 0.0 dB"):
            self.assertSQNR(
                {"a": large, "b": Output(t(0))}, {"a": large, "b": Output(t(1e-3))}, min_db=20
            )

    def test_nan_never_passes_and_infinity_only_in_both(self):
        for actual, expected in [(NAN, 1), (1, NAN), (NAN, NAN), (INF, 1), (1, INF), (INF, -INF)]:
            with self.fails("1 of 2 elements are NaN or infinite"):
                self.assertSQNR(t(1, actual), t(1, expected), min_db=1)
        self.assertSQNR(t(1, -INF), t(1, -INF), min_db=90)
        with self.fails("is 0.0 dB"):
            self.assertSQNR(t(2, -INF), t(1, -INF), min_db=1)

    def test_structures_must_match(self):
        with self.fails("actual has the shape [1] where expected has the shape [2]"):
            self.assertSQNR(t(1), t(1, 1), min_db=1)
        with self.fails("in [1]: actual has nothing where expected has the shape [1]"):
            self.assertSQNR([t(1)], [t(1), t(1)], min_db=1)
        with self.fails("in [1]: actual has 2 where expected has 3"):
            self.assertSQNR((t(1), 2), (t(1), 3), min_db=1)
        with self.fails("actual has nan where expected has nan"):
            self.assertSQNR((t(1), NAN), (t(1), NAN), min_db=1)

    def test_no_signal(self):
        with self.fails("is -inf dB"):
            self.assertSQNR(t(1e-9), t(0), min_db=1)
        for nothing in (t(0), t(), t(INF), [], None, 1.5):
            with self.misused("no signal to measure"):
                self.assertSQNR(nothing, nothing, min_db=1)
        self.assertSQNR([t(1), t(0), t()], [t(1), t(0), t()], min_db=1)

    def test_misuse(self):
        for min_db in (NAN, 0, -5, INF, "30", None):
            with self.misused("min_db=30"):
                self.assertSQNR(t(1), t(1), min_db=min_db)
        with self.misused("meta tensor"):
            self.assertSQNR(t(1).to("meta"), t(1), min_db=1)


class TestMostlyEqual(Checks):
    def pair(self, wrong, value=2.0):
        actual = torch.ones(100)
        actual[:wrong] = value
        return actual, torch.ones(100)

    def test_the_threshold(self):
        self.assertMostlyEqual(*self.pair(29), max_mismatch=0.29)
        for text in ("30 of 100 elements differ, 30%", "max_mismatch=0.29 allows 29 to differ : m"):
            with self.fails(text):
                self.assertMostlyEqual(*self.pair(30), "m", max_mismatch=0.29)

    def test_nan_and_infinity_are_never_among_the_few(self):
        for value in (NAN, INF):
            with self.fails("but none by a NaN or an infinity"):
                self.assertMostlyEqual(*self.pair(1, value), max_mismatch=0.5)
        self.assertMostlyEqual(t(NAN, 1), t(NAN, 1), max_mismatch=0, equal_nan=True)

    def test_all_else_is_as_strict_as_assert_equal(self):
        ones = torch.ones(4)
        for actual, text in [(ones[:1], "shapes differ"), (ones.half(), "dtypes differ")]:
            with self.fails(text):
                self.assertMostlyEqual(actual, ones, max_mismatch=0.9)
        self.assertMostlyEqual(ones.half(), ones, max_mismatch=0, exact_dtype=False)
        with self.fails("in [1]: 1 of 1 elements"):
            self.assertMostlyEqual([ones, t(0)], [ones, t(1)], max_mismatch=0.5)

    def test_sparse_values_count_even_where_indices_differ(self):
        actual, expected = t(0, 9, 9, 9, 9).to_sparse(), t(1, 0, 1, 1, 1).to_sparse()
        with self.fails("5 of 5 elements differ"):
            self.assertMostlyEqual(actual, expected, max_mismatch=0.3)

    @tolerance(atol=1.5)
    def test_a_mark_applies_unless_the_call_has_its_own(self):
        self.assertMostlyEqual(*self.pair(50), max_mismatch=0)
        with self.fails("(atol=0.5,"):
            self.assertMostlyEqual(*self.pair(50), max_mismatch=0, atol=0.5)

    def test_a_devices_own_tolerances_apply(self):
        self._ttk_defaults = {torch.float32: (1.5, 0)}
        self.assertMostlyEqual(*self.pair(50), max_mismatch=0)

    def test_misuse(self):
        for share in (1, 5, -0.1, NAN, True, "1%"):
            with self.misused("0.01 is one in 100"):
                self.assertMostlyEqual(t(1), t(1), max_mismatch=share)
        with self.misused("nothing to measure"):
            self.assertMostlyEqual(t(), t(), max_mismatch=0.1)
        with self.misused("meta tensor"):
            self.assertMostlyEqual(t(1).to("meta"), t(1), max_mismatch=0.1)


class TestAsAccurate(Checks):
    def test_the_threshold(self):
        self.assertAsAccurate(t(1, 2.5), t(1.25, 2), t(1, 2))
        self.assertAsAccurate(t(1, 2.75), t(1.25, 2), t(1, 2), factor=3)
        with self.fails("error is 0.75, 3 times the baseline's 0.25; at most 0.5 is allowed"):
            self.assertAsAccurate(t(1, 2.75), t(1.25, 2), t(1, 2))

    def test_a_sum_in_half_precision(self):
        x = torch.rand(600).half()
        stepwise = sum(x.unbind())
        self.assertAsAccurate(x.sum(), stepwise, x.double().sum())
        with self.fails("times the baseline's"):
            self.assertAsAccurate(stepwise, x.sum(), x.double().sum())

    def test_a_baseline_with_no_error(self):
        self.assertAsAccurate(t(1), t(1), t(1))
        self.assertAsAccurate(t(1.001), t(1), t(1), atol=0.01)
        with self.fails("the baseline has none; at most 0 is allowed (factor=2, atol=0)"):
            self.assertAsAccurate(t(1.001), t(1), t(1))

    def test_what_is_not_finite(self):
        for bad in (NAN, INF):
            with self.fails("NaN or infinite"):
                self.assertAsAccurate(t(bad), t(2), t(1))
            with self.misused("a baseline that sets no limit"):
                self.assertAsAccurate(t(99), t(bad), t(1))
        with self.fails("NaN or infinite"):
            self.assertAsAccurate(t(NAN), t(NAN), t(NAN))

    def test_nothing_is_broadcast(self):
        with self.fails("baseline has the shape [1] where exact has the shape [2]"):
            self.assertAsAccurate(t(1, 2), t(1), t(1, 2))

    def test_misuse(self):
        with self.misused("assertAsAccurate(actual, baseline, exact)"):
            self.assertAsAccurate(t(1).half(), t(1), t(1).half())
        with self.misused("Write factor=4"):
            self.assertAsAccurate(t(1), t(1), t(1), 4)
        with self.misused("factor=inf"):
            self.assertAsAccurate(t(1), t(1), t(1), factor=INF)
        with self.misused("nothing to measure"):
            self.assertAsAccurate(t(), t(), t())


def cube(backward=None, jvp=None):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return (backward or right)(ctx.saved_tensors[0], grad)

        @staticmethod
        def jvp(ctx, tangent):
            return (jvp or right)(ctx.saved_tensors[0], tangent)

    return Cube.apply


def right(x, grad):
    return 3 * x.conj() ** 2 * grad


class TestGradcheck(Checks):
    def test_right_functions_pass_from_any_dtype(self):
        x, everything = torch.randn(2, 3), {"order": 2, "forward": True}
        self.assertGradcheck(cube(), x.bfloat16(), **everything)
        self.assertGradcheck(torch.mul, x.cfloat() * (1 + 2j), x[:1].expand(2, 3), **everything)
        self.assertGradcheck(lambda xs, dim: torch.cat(xs, dim).sort(), [x, x + 1], 0, **everything)
        self.assertGradcheck(F.embedding, torch.tensor([1, 0, 1]), x, **everything)
        self.assertGradcheck(lambda x: x.masked_fill(x < 0, -INF), x)
        self.assertGradcheck(torch.Tensor.sin_, x, **everything)
        with torch.no_grad():
            self.assertGradcheck(torch.sin, x, **everything)

    def test_under_inference_mode(self):
        with torch.inference_mode():
            self.assertGradcheck(cube(), t(1, 2), order=2, forward=True)
            self.assertGradcheck(torch.nn.Linear(2, 1).double(), t(1, 2))
            self.assertGradcheck(functools.partial(torch.mul, t(3)), t(1, 2))
            with self.fails("the gradient differs"):
                self.assertGradcheck(cube(lambda x, grad: grad), t(1, 2))
            self.assertTrue(torch.is_inference_mode_enabled())

    def test_an_error_of_the_function_says_how_it_was_called(self):
        for fn, argument, error, text in [
            (torch.nn.Linear(1, 1).forward, t(1), RuntimeError, "call .double() on it"),
            (torch.add, (t(1), t(2)), TypeError, "write assertGradcheck(fn, x, y)"),
        ]:
            with self.assertRaises(error) as raised:
                self.assertGradcheck(fn, argument)
            self.assertIn(text, raised.exception.__notes__[0])

    def test_the_inputs_and_the_generator_are_left_alone(self):
        x = t(1, 2).requires_grad_()
        before = torch.get_rng_state()
        self.assertGradcheck(torch.Tensor.exp_, x, order=2)
        self.assertEqual((x, x.grad, torch.get_rng_state()), (t(1, 2), None, before))

    def test_each_stage_catches_its_own_bug(self):
        x = t(1, 2)
        with self.assertRaisesRegex(AssertionError, r"the gradient differs.*\n  by args\[0\] at"):
            self.assertGradcheck(cube(lambda x, grad: 2 * x**2 * grad), x)
        for fn, option, text in [
            (cube(lambda x, grad: right(x.detach(), grad)), {"order": 2}, "the second derivative"),
            (cube(lambda x, g: right(x, g.detach())), {"order": 2}, "by the gradient of output"),
            (cube(jvp=lambda x, tangent: tangent), {"forward": True}, "forward-mode derivative"),
        ]:
            self.assertGradcheck(fn, x)
            with self.fails(text):
                self.assertGradcheck(fn, x, **option)

    def test_bugs_that_a_gradient_of_ones_would_hide(self):
        for backward in (lambda x, g: right(x, g.flip(0)), lambda x, g: right(x, 1)):
            with self.fails("the gradient differs"):
                self.assertGradcheck(cube(backward), t(1, 2, 3))
        with self.fails("the gradient differs"):
            self.assertGradcheck(cube(lambda x, grad: 3 * x**2 * grad), t(1, 2) * (1 + 1j))

    def test_one_wrong_element_of_a_large_input(self):
        x, wrong = torch.rand(50, 100) + 0.5, torch.ones(50, 100)
        wrong[37, 61] = 1.01
        self.assertGradcheck(cube(), x)
        with self.fails("by args[0] at [37, 61]"):
            self.assertGradcheck(cube(lambda x, grad: right(x, grad) * wrong), x)

    def test_what_is_cut_off_from_autograd(self):
        with self.fails("no output requires grad"):
            self.assertGradcheck(lambda x: x.detach().sin(), t(1))
        with self.fails("output[1] does not require grad"):
            self.assertGradcheck(lambda x: (x.sin(), x.detach().cos()), t(1))

    def test_nan_and_randomness(self):
        with self.fails("output holds NaN"):
            self.assertGradcheck(torch.log, t(-1))
        for bad in (NAN, INF):
            with self.fails(f"autograd {bad}"):
                self.assertGradcheck(cube(lambda x, grad, bad=bad: grad.abs() * bad), t(1))
        with self.fails("differs between two calls"):
            self.assertGradcheck(F.dropout, torch.ones(30))

    def test_requires_grad_chooses_the_inputs(self):
        def half_right(x, y):
            return x * y.detach()

        self.assertGradcheck(half_right, t(1).requires_grad_(), t(2))
        with self.fails("by args[1]"):
            self.assertGradcheck(half_right, t(1), t(2))

    def test_a_modules_parameters_are_checked_and_left_alone(self):
        model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
        before = {name: value.clone() for name, value in model.state_dict().items()}
        self.assertGradcheck(model, torch.randn(4, 2))
        self.assertEqual(model.state_dict(), before)

        class Scale(torch.nn.Linear):
            def forward(self, x):
                return x * self.weight.detach()

        with self.fails("by weight at [0, 0]"):
            self.assertGradcheck(Scale(1, 1, bias=False), t(1))

    def test_the_same_verdicts_as_torchs_gradcheck(self):
        rng, verdicts = random.Random(0), set()
        for _ in range(60):
            x = (torch.rand(rng.randint(1, 4), 3, dtype=torch.float64) + 0.5).requires_grad_()
            wrong = torch.ones_like(x)
            wrong.view(-1)[rng.randrange(x.numel())] += rng.choice([0, 1e-5, 1e-2, -2])
            fn = cube(lambda x, grad, wrong=wrong: right(x, grad) * wrong)
            verdicts.add(passes := torch.autograd.gradcheck(fn, x, raise_exception=False))
            if passes:
                self.assertGradcheck(fn, x)
            else:
                self.assertRaises(AssertionError, self.assertGradcheck, fn, x)
        self.assertEqual(verdicts, {True, False})

    def test_misuse(self):
        for arguments, options, text in [
            ((t(1),), {}, "not assertGradcheck(fn(x))"),
            ((torch.sin,), {}, "nothing to differentiate by"),
            ((torch.sin, t()), {}, "nothing to differentiate by"),
            ((torch.sin, torch.arange(3)), {}, "nothing to differentiate by"),
            ((torch.argmax, t(1)), {}, "no floating tensor"),
            ((torch.Tensor.float, t(1)), {}, "too coarse"),
            ((torch.sin, t(1)), {"order": 3}, "order=1 or order=2"),
            ((torch.sin, t(1)), {"eps": 0}, "eps=1e-6"),
            ((torch.sin, t(1)), {"atol": INF}, "finite number"),
        ]:
            with self.subTest(text), self.misused(text):
                self.assertGradcheck(*arguments, **options)
