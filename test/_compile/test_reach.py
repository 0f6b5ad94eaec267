"""A planted miscompile is caught however the test is written, and nothing else is compiled."""

from test._compile.test_variants import BOTH
from test.support import Scenario, by_tier, slow_tier

WAYS = """
    from hypothesis import given, settings, strategies as st
    from torch import nn
    from torch.compiler import is_compiling

    ERROR = float(os.environ["PLANT"])

    def planted(x):
        return x + (1 + ERROR if torch.compiler.is_compiling() else 1)

    class Planted(nn.Module):
        def forward(self, x):
            return planted(x)

    class PlantedSGD(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.sub_(planted(weight.grad) - 1)

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x): return 2 * x
        @staticmethod
        def backward(ctx, grad): return planted(grad)

    def train(model, optimizer, loss_of):
        for _ in range(2):
            optimizer.zero_grad()
            loss_of(model(torch.ones(1))).backward()
            optimizer.step()

    ZERO = torch.zeros(())

    def checked_and_returned():
        for _ in range(2):
            torch.testing.assert_close(ZERO, ZERO)
        return ZERO + ERROR * is_compiling()

    def unit():
        model = nn.Linear(1, 1, bias=False)
        model.weight.data.zero_()
        return model

    class Ways(TestCase):
        def test_straight(self):
            self.assertEqual(planted(torch.zeros(2)), [1, 1])

        @parametrize("n", [2])
        @mock.patch("os.sep", os.sep)
        def test_decorated(self, n):
            self.assertEqual(planted(torch.zeros(n)), [1, 1])

        def test_loop(self):
            for _ in range(2):
                self.assertEqual(planted(torch.zeros(2)), [1, 1])

        def test_inline_in_a_loop(self):
            for n in range(2):
                y = torch.zeros(()) + ERROR * torch.compiler.is_compiling()
                if n:
                    assert y == 0

        def test_subtest(self):
            with self.subTest(n=1):
                self.assertEqual(torch.zeros(()) + ERROR * torch.compiler.is_compiling(), 0)

        def check(self, sizes):
            for n in sizes:
                self.assertEqual(torch.zeros(n).sum() + ERROR * torch.compiler.is_compiling(), 0)

        def test_helper(self):
            self.check([2])

        @settings(max_examples=3)
        @given(st.integers(1, 3), st.data())
        def test_given(self, n, data):
            x = torch.zeros(n, data.draw(st.integers(1, 2)))
            self.assertEqual(planted(x), torch.ones_like(x))

        def test_nn_alone(self):
            relu = nn.ReLU()
            relu.register_forward_hook(lambda module, args, y: planted(y) - 1)
            for _ in range(2):
                self.assertEqual(nn.Sequential(relu)(torch.ones(1)), [1])

        def test_after_an_lstm(self):
            from torch.utils.flop_counter import FlopCounterMode
            model = nn.Sequential(Planted())
            nn.LSTM(1, 1)(torch.ones(1, 1))
            with FlopCounterMode(display=False):
                model(torch.zeros(()))
            self.assertEqual(model(torch.zeros(())), 1)

        def test_loop_header(self):
            for actual, expected in [(ZERO + ERROR * is_compiling(), 0)]:
                self.assertEqual(actual, expected)

        def test_function_that_checks(self):
            self.assertEqual(checked_and_returned(), 0)

        def test_training_forward(self):
            model = nn.Sequential(unit(), Planted())
            optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
            for _ in range(2):
                optimizer.zero_grad()
                model(torch.ones(1)).square().sum().backward()
                optimizer.step()
            self.assertEqual(model[0].weight, [[-0.75]])

        def test_training_backward(self):
            model = unit()
            train(model, torch.optim.SGD(model.parameters(), lr=1), lambda y: Doubled.apply(y))
            self.assertEqual(model.weight, [[-4]])

        def test_training_optimizer(self):
            model = unit()
            train(model, PlantedSGD(model.parameters(), {}), torch.sum)
            self.assertEqual(model.weight, [[-2]])

        def test_own_compile(self):
            sine = torch.compile(torch.sin, backend="eager")
            self.assertEqual(planted(sine(torch.zeros(()))), 1)

        def test_after_raises(self):
            with self.assertRaises(ZeroDivisionError):
                1 / 0
            self.assertEqual(torch.zeros(()) + ERROR * torch.compiler.is_compiling(), 0)

        def test_against_an_eager_reference(self):
            with self.eager():
                expected = self.compile(planted)(torch.zeros(2))
            self.assertEqual(planted(torch.zeros(2)), expected)

        def test_in_a_thread(self):
            from concurrent.futures import ThreadPoolExecutor
            with ThreadPoolExecutor(1) as pool:
                self.assertEqual(pool.submit(self.compile(planted), torch.zeros(())).result(), 1)

    class FromSetUp(TestCase):
        def setUp(self):
            self.model = self.compile(Planted())

        def test_it(self):
            self.assertEqual(self.model(torch.zeros(())), 1)

    class Attributes(TestCase):
        x = torch.zeros(())

        def test_it(self):
            self.assertEqual(self.x + ERROR * is_compiling(), 0)

    class Ranks(MultiProcessTestCase):
        def test_ddp(self):
            model = nn.parallel.DistributedDataParallel(nn.Sequential(unit(), Planted()))
            model(torch.full((1,), float(self.rank))).square().sum().backward()
            self.assertEqual(model.module[0].weight.grad, [[1]])
"""
NAMES = [
    *(f"Ways.test_{name}" for name in ("straight", "decorated_n_2", "loop", "inline_in_a_loop")),
    *(f"Ways.test_{name}" for name in ("subtest", "helper", "given", "nn_alone", "own_compile")),
    *(f"Ways.test_training_{part}" for part in ("forward", "backward", "optimizer")),
    *(f"Ways.test_{name}" for name in ("after_raises", "against_an_eager_reference")),
    *(f"Ways.test_{name}" for name in ("after_an_lstm", "loop_header", "function_that_checks")),
    "Ways.test_in_a_thread",
    "FromSetUp.test_it",
    "Attributes.test_it",
    "RanksCPU.test_ddp_cpu",
]


class TestPlanted(Scenario):
    source = WAYS
    env = BOTH | {"PLANT": "1", "TORCHTESTKIT_COMPILE_TRIAGE": "0"}

    def test_only_the_twins_fail(self):
        self.check_all(
            "", dict.fromkeys(NAMES, "pass") | {f"{n}_compiled": "failure" for n in NAMES}
        )

    def test_triage_can_be_switched_off(self):
        self.check("Ways.test_loop_compiled", "failure", "actual 2.0", absent=["Triage"])

    def test_a_traceback_has_the_test_once(self):
        text = self.under("unittest").texts["Ways.test_inline_in_a_loop_compiled"]
        self.assertEqual(text.count('  File "'), 1, text)
        self.assertIn("assert y == 0", text)

    def test_pytest_still_explains_a_bare_assert(self):
        text = self.under("pytest").texts["Ways.test_inline_in_a_loop_compiled"]
        self.assertIn("assert tensor(1.) == 0", text)


@slow_tier
class TestNotPlanted(Scenario):
    runners = by_tier("pytest", "unittest")
    source = WAYS
    env = BOTH | {"PLANT": "0"}

    def test_both_pass(self):
        self.check_all("", NAMES + [f"{name}_compiled" for name in NAMES])


class TestLeftEager(Scenario):
    env = BOTH | {"TORCHTESTKIT_COMPILE": "only"}
    source = """
        import warnings
        import numpy as np
        import pytest
        from torch.testing import assert_close

        def bad_shapes():
            return torch.ones(2, 3) @ torch.ones(2, 3)

        def warns():
            return torch.ones(1).var()

        def compiling():
            return torch.zeros(()) + torch.compiler.is_compiling()

        class T(TestCase):
            def setUp(self):
                self.in_set_up = compiling()
                self.addCleanup(lambda: self.assertEqual(compiling(), 0))

            def test_fixtures(self):
                self.assertEqual([self.in_set_up, compiling()], [0, 1])

            def test_errors_and_warnings(self):
                words = "mat1 and mat2 shapes cannot be multiplied"
                with self.assertRaisesRegex(RuntimeError, words):
                    self.compile(bad_shapes)()
                with pytest.raises(RuntimeError, match=words):
                    torch.ones(2, 3) @ torch.ones(2, 3)
                self.assertRaisesRegex(RuntimeError, words, bad_shapes)
                with self.assertWarnsRegex(UserWarning, "degrees of freedom"):
                    warns()
                with pytest.warns(UserWarning, match="degrees of freedom"):
                    warns()
                self.assertEqual(compiling(), 1)

            def test_nested_blocks(self):
                own = torch.compile(compiling, backend="eager")
                with self.eager():
                    with self.assertRaises(KeyError):
                        raise KeyError
                    inside = [compiling(), own()]
                self.assertEqual([*inside, compiling(), own()], [0, 0, 1, 1])

        class Right(TestCase):
            def test_two_backward_passes(self):
                model, reference = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
                actual = model(torch.ones(2))
                expected = reference(torch.ones(2))
                actual.sum().backward()
                expected.sum().backward()
                self.assertEqual(model.bias.grad, reference.bias.grad)

            def test_long_loops(self):
                results, by_step = [], {}
                for step in range(150):
                    y = compiling() * 2
                    results.append(y + 1)
                    by_step[step] = y.item()
                self.assertEqual(results, [3] * 150)

            def test_warnings_as_errors(self):
                with warnings.catch_warnings():
                    warnings.simplefilter("error")
                    y = torch.ones(2, requires_grad=True) * 2
                    self.assertEqual(y.shape, (2,))
                    self.assertEqual(y + 1, [3, 3])

            def test_nested_fullgraph(self):
                inner = torch.compile(compiling, backend="eager")
                block = torch.compile(torch.nn.ReLU(), backend="eager")
                outer = torch.compile(lambda: block(inner()) + 1, backend="eager", fullgraph=True)
                self.assertEqual(outer(), 2)

        class Overriding(TestCase):
            def assertEqual(self, actual, expected):
                super().assertEqual(actual, expected, atol=1e-3)

            def test_only_checks(self):
                x = torch.ones(2)
                self.assertEqual(x, x.clone())
                assert_close(x, x.clone())
                np.testing.assert_allclose(x.numpy(), 1)
                self.assertTrue(torch.allclose(x, x))
    """

    def test_fixtures_expectations_and_eager_blocks(self):
        names = ["fixtures", "errors_and_warnings", "nested_blocks"]
        self.check_all("T.test_", [f"{name}_compiled" for name in names])

    def test_right_tests_stay_green(self):
        names = ["two_backward_passes", "long_loops", "warnings_as_errors", "nested_fullgraph"]
        self.check_all("Right.test_", [f"{name}_compiled" for name in names])

    def test_assertions_are_no_evidence(self):
        self.check("Overriding.test_only_checks_compiled", "skip", "captured no computation")
