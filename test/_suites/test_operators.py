"""Operator suites, as their users meet them."""

import ast
import unittest

import torch

from test.support import ROOT, Scenario, slow_tier

# Tiny tensors gain nothing from threads, and lose much to them on a busy machine.
FAST = {"TORCHTESTKIT_COMPILE_BACKEND": "aot_eager", "OMP_NUM_THREADS": "1"}
INDUCTOR = {"OMP_NUM_THREADS": "1"}
TESTS = """
    matches_reference gradients noncontiguous_inputs storage_offset inputs_unchanged
    same_result_twice same_when_compiled opcheck
""".split()  # noqa: SIM905
FLOATS = ("float16", "bfloat16", "float32", "float64")
RIGHT = (ROOT / "test/_suites/right_operators.py").read_text(encoding="utf-8")
EXAMPLE = (ROOT / "examples/test_custom_op.py").read_text(encoding="utf-8")


class Suites(Scenario):
    env = FAST

    def check_suite(self, name, dtype="float32", others="pass", **verdicts):
        """`verdicts` are those of the tests that do not end as the `others` do."""
        for test in TESTS:
            self.check(f"{name}CPU.test_{test}_cpu_{dtype}", verdicts.get(test, others))

    def says(self, name, test, *texts, dtype="float32", verdict="failure"):
        self.check(f"{name}CPU.test_{test}_cpu_{dtype}", verdict, *texts)


class TestPlantedBugs(Suites):
    runners = ("unittest",)
    source = """
        import itertools
        from torch import Tensor

        def right(x):
            return x * (x.float().square().mean(-1, keepdim=True) + 1).rsqrt().to(x.dtype)

        def definition(x):
            return x / (x.square().mean(-1, keepdim=True) + 1).sqrt()

        def registered(name, kernel=right, fake=lambda x: x.new_empty(x.shape), slope=1):
            def op(x: Tensor) -> Tensor:
                return kernel(x).contiguous()

            def backward(ctx, grad):
                x, grad = ctx.saved_tensors[0].float(), grad.float()
                scale = (x.square().mean(-1, keepdim=True) + 1).rsqrt()
                return slope * scale * (grad - x * scale**2 * (grad * x).mean(-1, keepdim=True))

            op = torch.library.custom_op(f"planted::{name}", op, mutates_args=())
            op.register_fake(fake)
            op.register_autograd(
                backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
            )
            return op

        def mutating(x):
            y = right(x)
            x.data[0, 0] += 1e-6
            return y

        calls = itertools.count()

        @dtypes(torch.float32)
        class TestRight(OperatorTestCase):
            op, reference = registered("right"), definition
            max_compiled_samples = 1

            def samples(self, device, dtype):
                yield (self.make_tensor(3, 8),)
                yield Sample(self.make_tensor(2, 5, low=300, high=900)).named("large")

        class TestValue(TestRight):
            op = registered("value", lambda x: right(x) * 1.001)

        class TestGradient(TestRight):
            op = registered("gradient", slope=1.01)

        class TestStrides(TestRight):
            op = registered("strides", lambda x: right(x.as_strided(x.shape, (x.size(1), 1))))

        class TestOffset(TestRight):
            op = registered("offset", lambda x: right(x.as_strided(x.shape, x.stride(), 0)))

        class TestMutation(TestRight):
            op = registered("mutation", mutating)

        @dtypes(torch.float16, torch.float32)
        class TestOverflow(TestRight):
            op = registered("overflow", definition)  # So the reference has the same flaw.

        class TestNondeterminism(TestRight):
            op = registered("noise", lambda x: right(x) * (1 + next(calls) % 2 * 2e-7))

        class TestFake(TestRight):
            op = registered("fake", fake=lambda x: x.new_empty(x.shape, dtype=torch.float64))
    """

    def test_the_operator_without_a_bug_passes(self):
        self.check_suite("TestRight")

    def test_value(self):
        self.check_suite("TestValue", matches_reference="failure")
        self.says(
            "TestValue",
            "matches_reference",
            "sample 1 of 2, Sample(float32[3, 8])\nin output: 24 of 24 elements differ",
        )

    def test_gradient(self):
        self.check_suite("TestGradient", gradients="failure")
        self.says("TestGradient", "gradients", "in the gradient by args[0]: ")

    def test_ignored_strides(self):
        self.check_suite("TestStrides", noncontiguous_inputs="failure")
        self.says("TestStrides", "noncontiguous_inputs", "args[0] transposed (strides (1, 3),")

    def test_ignored_storage_offset(self):
        self.check_suite("TestOffset", storage_offset="failure")
        self.says("TestOffset", "storage_offset", "storage offset 3")

    def test_mutated_input(self):
        self.check_suite("TestMutation", inputs_unchanged="failure")
        self.says("TestMutation", "inputs_unchanged", "the call changed its input", "at [0, 0]")

    def test_half_precision_overflow(self):
        self.check_suite("TestOverflow", "float32")
        self.check_suite("TestOverflow", "float16", matches_reference="failure")
        self.says("TestOverflow", "matches_reference", ".named('large')", dtype="float16")

    def test_nondeterminism(self):
        self.check_suite("TestNondeterminism", same_result_twice="failure")
        self.says("TestNondeterminism", "same_result_twice", "the second call")

    def test_wrong_fake_kernel(self):
        self.says("TestFake", "opcheck", "planted.fake.default, opcheck's test_faketensor")
        for test in set(TESTS) - {"opcheck", "same_when_compiled"}:
            self.says("TestFake", test, verdict="pass")


@slow_tier
class TestRightOperators(Suites):
    """Ten of them, and the example. To save time, the ten are compiled in bfloat16 alone."""

    files = {"test_right.py": RIGHT, "test_example.py": EXAMPLE}
    runners = ("pytest",)
    arguments = {"pytest": ["-k", "not same_when_compiled or bfloat16 or Swiglu"]}

    def test_the_ten_pass_in_every_floating_dtype(self):
        (run,) = self.runs
        ten = {name: verdict for name, verdict in run.verdicts.items() if "Swiglu" not in name}
        self.assertEqual(len(ten), 10 * (7 * len(FLOATS) + 1), run)
        for name, verdict in ten.items():
            self.assertEqual(verdict, "skip" if "opcheck" in name else "pass", run.texts[name])

    def test_the_example_passes_and_skips_nothing(self):
        self.check_all("TestSwigluCPU.", [f"test_{t}_cpu_{d}" for t in TESTS for d in FLOATS])

    def test_the_examples_suite_is_under_20_lines(self):
        suite = ast.parse(EXAMPLE).body[-1]
        self.assertLess(suite.end_lineno - suite.decorator_list[0].lineno + 1, 20)


@slow_tier
class TestRightOperatorsUnderInductor(TestRightOperators):
    env = INDUCTOR


@slow_tier
class TestTwinUnderInductor(Suites):
    env = INDUCTOR | {"TORCHTESTKIT_COMPILE": "only"}
    source = """
        import warnings

        @dtypes(torch.float32)
        class T(OperatorTestCase):
            op = reference = torch.sin

            def setUp(self): warnings.filterwarnings("error", "Dynamo detected")
            def samples(self, device, dtype): yield (self.make_tensor(3),)
    """
    runners = ("unittest",)
    arguments = {"unittest": ["-k", "same_when_compiled"]}

    def test_dynamo_has_nothing_to_say_of_the_kits_own_code(self):
        self.check("TCPU.test_same_when_compiled_cpu_float32_compiled", "pass")


@slow_tier
@unittest.skipIf(torch.__version__ < "2.10", "the simulated accelerator needs torch 2.10")
class TestOnAnAccelerator(Suites):
    env = FAST | {"TORCHTESTKIT_DEVICES": "sim"}
    files = {"test_example.py": EXAMPLE}
    runners = ("unittest",)
    arguments = {"unittest": ["-k", "sim_float16"]}

    def test_the_example_passes(self):
        self.check_all("TestSwigluSIM.", [f"test_{test}_sim_float16" for test in TESTS])


class TestKindsOfOperator(Suites):
    source = """
        import numpy

        @never_compile("to save time")
        @dtypes(torch.float32)
        class Base(OperatorTestCase):
            __test__ = False
            op = reference = torch.sin

            def samples(self, device, dtype):
                yield (self.make_tensor(2, 3),)

        def function(forward, backward):
            class Function(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x):
                    ctx.save_for_backward(x)
                    return forward(x)

                @staticmethod
                def backward(ctx, grad):
                    return backward(*ctx.saved_tensors, grad)

            return lambda x: Function.apply(x)

        @dtypes(torch.half, torch.float32, torch.complex64)
        class TestNumpy(Base):
            def reference(x): return numpy.sin(x.numpy())

        class TestNumpyWrongGradient(Base):
            op = function(torch.sin, lambda x, grad: grad * x.sin())
            def reference(x): return numpy.sin(x.numpy())

        @dtypes(torch.int32)
        class TestIntegers(Base):
            op = torch.abs
            def reference(x): return torch.where(x < 0, -x, x)

        class TestSeveralOutputs(Base):
            def op(xs, *, dim): return {"max": torch.cat(xs).max(dim), "count": len(xs)}
            def reference(xs, *, dim): return {"max": tuple(torch.cat(xs).max(dim)), "count": 2}
            def samples(self, device, dtype):
                yield Sample([self.make_tensor(2, 3), self.make_tensor(1, 3)], dim=1)

        class TestInPlace(Base):
            mutates = (0,)
            def op(x, y): x.add_(y)
            def reference(x, y): x.copy_(x + y)
            def samples(self, device, dtype): yield self.make_tensor(2, 3), self.make_tensor(3)

        class TestInPlaceWrong(TestInPlace):
            def op(x, y): x.sub_(y)

        class TestInPlaceUndeclared(TestInPlace):
            mutates, differentiable = (), False

        @torch.library.custom_op("kinds::sin", mutates_args=())
        def without_backward(x: torch.Tensor) -> torch.Tensor: return x.sin()
        without_backward.register_fake(torch.empty_like)

        class TestInferenceOnly(Base):
            op, differentiable = without_backward, False

        class TestWrapped(Base):
            op = function(without_backward, lambda x, grad: grad * x.cos())

        class TestDetached(Base):
            def op(x): return x.detach().sin()

        class TestUpcast(Base):
            def op(x): return x.double().sin()

        @dtypes(torch.float64)
        class TestDowncast(Base):
            def op(x): return x.sin().float()

        class TestBroadcast(Base):
            def op(x): return x.sin()[None]

        class TestRaises(Base):
            def op(x): return x.view(-1).sin().view(x.shape)

        class TestBackwardStrides(Base):
            op = function(torch.sin, lambda x, grad: grad.as_strided(x.shape, (3, 1)) * x.cos())

        class TestBackwardMutates(Base):
            op = function(torch.sin, lambda x, grad: grad.mul_(x.cos()))

        class TestBoundary(Base):
            def op(x): return (x + 0.5).floor()
            reference = torch.round
            def samples(self, device, dtype): yield (torch.tensor([0.5, 1.2]),)

        @dtypes(torch.half)
        class TestOutOfRange(Base):
            op = reference = torch.exp
            def samples(self, device, dtype): yield (torch.tensor([1, 12], dtype=dtype),)

        class TestAsGiven(Base):
            reference_in_float64 = False
            def op(x): return x + torch.finfo(x.dtype).eps * 1e6
            reference = op

        class TestInferenceMode(Base):
            def setUp(self):
                mode = torch.inference_mode()
                mode.__enter__()
                self.addCleanup(mode.__exit__, None, None, None)

        class TestHoldsWeights(Base):
            op = reference = torch.nn.Linear(3, 1)

        class TestOwnTest(Base):
            def op(x): return x.sin()
            def test_zero(self): self.assertEqual(self.op(torch.zeros(())), 0)

        class TestRules(Base):
            def op(x): return x.as_strided(x.shape, x.stride(), 0).sin() * 1.01

            @tolerance(rtol=0.02)
            def test_matches_reference(self): super().test_matches_reference()

            test_storage_offset = skip("never sliced")(Base.test_storage_offset)

            @xfail("a known bug", match="gradient by", dtype=torch.float32)
            def test_gradients(self): super().test_gradients()

        @tolerance(atol=0, rtol=0)
        class TestExact(Base):
            def op(x): return x.nextafter(x.detach() * 2)
            def reference(x): return x

        @tolerance(atol=0.1)
        class TestNoisy(Base):
            def op(x): return x.sin() + torch.rand(()) / 100

        class TestNoisyExcused(TestNoisy):
            test_same_result_twice = tolerance(atol=0.1)(Base.test_same_result_twice)

        class TestNoSamples(Base):
            def samples(self, device, dtype): yield from ()

        class TestBareTensor(Base):
            def samples(self, device, dtype): yield self.make_tensor(2)

        class TestIgnoresDtype(Base):
            def samples(self, device, dtype): yield (torch.ones(2).double(),)

        class TestIgnoresDevice(Base):
            def samples(self, device, dtype): yield (torch.ones(2, device="meta"),)

        class TestOnlyEmpty(Base):
            def samples(self, device, dtype): yield (self.make_tensor(0),)

        class TestOnlyNan(Base):
            op = reference = torch.log
            def samples(self, device, dtype): yield (-torch.ones(2),)

        class TestMethod(Base):
            def reference(self, x): return x.sin()

        class TestNoOp(Base):
            op = None

        class TestBadMutates(Base):
            mutates = ("out",)
    """
    usual = {"same_when_compiled": "skip", "opcheck": "skip"}

    def test_a_reference_in_numpy_gives_gradients_too(self):
        for dtype in ("float16", "float32", "complex64"):
            self.check_suite("TestNumpy", dtype, **self.usual)
        self.check_suite("TestNumpyWrongGradient", gradients="failure", **self.usual)

    def test_what_does_not_apply_is_a_skip_that_says_why(self):
        self.check_suite("TestIntegers", "int32", gradients="skip", **self.usual)
        self.says("TestOwnTest", "same_when_compiled", "to save time", verdict="skip")
        self.says("TestOwnTest", "opcheck", "nothing that is registered", verdict="skip")

    def test_containers_in_and_out(self):
        self.check_suite("TestSeveralOutputs", **self.usual)

    def test_in_place(self):
        self.check_suite("TestInPlace", **self.usual)
        self.says("TestInPlaceWrong", "matches_reference", "in args[0] after the call")
        self.says("TestInPlaceWrong", "gradients", "gradient by args[1]")
        self.says("TestInPlaceUndeclared", "inputs_unchanged", "in args[0]")
        self.says("TestInPlaceUndeclared", "matches_reference", "mutates = (0,)", verdict="error")

    def test_registered_operators_without_a_backward(self):
        self.check_suite("TestInferenceOnly", gradients="skip", same_when_compiled="skip")
        self.check_suite("TestWrapped", same_when_compiled="skip")

    def test_more_bugs(self):
        self.says("TestDetached", "gradients", "cut off from autograd")
        self.says("TestUpcast", "matches_reference", "dtypes differ: actual torch.float64")
        self.says("TestDowncast", "matches_reference", "dtypes differ", dtype="float64")
        self.says("TestBroadcast", "matches_reference", "shapes differ")
        self.says("TestBackwardStrides", "noncontiguous_inputs", "gradient of output transposed")
        self.says("TestBackwardMutates", "inputs_unchanged", "the backward pass changed")
        self.says("TestBoundary", "matches_reference", "at [0]: actual 1.0, expected 0.0")

    def test_an_error_names_its_sample_and_layout(self):
        texts = "With args[0] transposed", "In sample 1 of 1, Sample(float32[2, 3])"
        self.says("TestRaises", "noncontiguous_inputs", *texts, verdict="error")

    def test_an_error_of_the_reference_says_what_it_got(self):
        for test in ("matches_reference", "gradients"):
            self.says("TestHoldsWeights", test, "reference_in_float64 = False", verdict="error")

    def test_inference_mode_is_not_blamed_on_the_operator(self):
        self.check_suite("TestInferenceMode", **self.usual)

    def test_what_depends_on_the_dtype(self):
        self.says("TestOutOfRange", "matches_reference", dtype="float16", verdict="pass")
        self.check_suite("TestAsGiven", **self.usual)

    def test_a_subclass_calls_op_unbound(self):
        self.check("TestOwnTestCPU.test_zero_cpu_float32", "pass")

    def test_rules_reach_one_test(self):
        self.check_suite("TestRules", storage_offset="skip", gradients="xfail", **self.usual)
        self.says("TestExact", "matches_reference", "6 of 6 elements differ")

    def test_only_its_own_tolerance_excuses_nondeterminism(self):
        self.check_suite("TestNoisy", same_result_twice="failure", **self.usual)
        self.check_suite("TestNoisyExcused", **self.usual)

    def test_misuse(self):
        self.check_suite("TestNoSamples", others="error", same_when_compiled="skip")
        for name, text in {
            "TestNoSamples": "TestNoSamples.samples() gave no samples",
            "TestBareTensor": "yield (x,) with the comma",
            "TestIgnoresDtype": "gave nothing of torch.float32",
            "TestIgnoresDevice": "gave nothing on cpu",
            "TestOnlyEmpty": "nothing was compared",
            "TestOnlyNan": "nothing was compared",
            "TestMethod": "def reference(x):",
            "TestNoOp": "Write op = my_function",
            "TestBadMutates": "Write mutates = (0,)",
        }.items():
            self.says(name, "matches_reference", "UsageError", text, verdict="error")


@slow_tier
class TestCompiled(Suites):
    env = FAST | {"TORCHTESTKIT_COMPILE": "both"}
    runners = ("pytest",)
    source = """
        @dtypes(torch.float32)
        class TestRight(OperatorTestCase):
            def op(x): return x.sin()

            def reference(x):
                assert not torch.compiler.is_compiling()
                return x.sin()

            def samples(self, device, dtype):
                assert not torch.compiler.is_compiling()
                yield (self.make_tensor(2, 3),)

            @tolerance(rtol=1e-4)
            def test_gradients(self): super().test_gradients()

        class TestMiscompiled(TestRight):
            def op(x): return x.sin() * (1.01 if torch.compiler.is_compiling() else 1)

        class TestLastSample(TestRight):
            def op(x): return x.sin() + (torch.compiler.is_compiling() and x.dim() == 3)
            differentiable, max_compiled_samples = False, 2

            def samples(self, device, dtype):
                yield from [(self.make_tensor(2),)] * 4 + [(self.make_tensor(2, 2, 2),)]

        class TestUntraceable(TestRight):
            def op(x): return torch.compiler.disable(lambda x: x.sin())(x)
    """

    def test_which_tests_have_twins(self):
        twins = ("matches_reference", "gradients", "same_when_compiled")
        verdicts = {f"{test}_cpu_float32": "pass" for test in TESTS}
        verdicts |= {f"{test}_cpu_float32_compiled": "pass" for test in twins}
        self.check_all("TestRightCPU.test_", verdicts | {"opcheck_cpu_float32": "skip"})

    def test_a_miscompile(self):
        self.check_suite("TestMiscompiled", same_when_compiled="failure", opcheck="skip")
        self.says("TestMiscompiled", "same_when_compiled", "compiled (actual) differs from eager")
        for test in ("matches_reference", "gradients", "same_when_compiled"):
            self.says("TestMiscompiled", test, "sample 1 of 1", dtype="float32_compiled")

    def test_the_last_sample_is_among_those_compiled(self):
        self.says("TestLastSample", "same_when_compiled", "sample 5 of 5")

    def test_nothing_compiled_is_no_pass(self):
        self.says("TestUntraceable", "same_when_compiled", "captured no", verdict="skip")
        self.says("TestUntraceable", "matches_reference", dtype="float32_compiled", verdict="skip")
