"""The assertions for people who work on compilation, in eager and compiled variants alike."""

from test._compile.test_variants import BOTH
from test.support import Scenario


class TestAssertions(Scenario):
    env = BOTH
    source = """
        import dataclasses
        import torch.distributed._functional_collectives as collectives
        from torch import nn

        def error():
            return float(torch.compiler.is_compiling())

        class Scaled(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x): return x.clone()
            @staticmethod
            def backward(ctx, grad): return grad * (1 + error())

        class Counts(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("calls", torch.zeros(()))

            def forward(self, x):
                self.calls += 1 + error()
                return x * 2

        @dataclasses.dataclass
        class Box:
            value: torch.Tensor

        def breaks(x):
            y = x.sin()
            print(end="")
            return y.cos()

        def double(x):
            return x * 2

        class Good(TestCase):
            def test_module(self):
                model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
                self.assertCompiledMatchesEager(model, torch.randn(8, 3, requires_grad=True))
                self.assertEqual(model[1].num_batches_tracked, 0)
                self.assertIsNone(model[0].weight.grad)

            def test_in_place_on_aliases_and_results(self):
                x, y = torch.zeros(4), torch.ones(2, requires_grad=True) * 1
                function = lambda a, b, c: a.add_(1)[:2] * c.mul_(b)
                self.assertCompiledMatchesEager(function, x, x[2:], c=y)
                self.assertEqual([x, y], [[0] * 4, [1, 1]])

            def test_tolerance(self):
                self.assertCompiledMatchesEager(lambda x: x + error(), torch.ones(1), atol=2)

            def test_no_breaks(self):
                self.assertEqual(self.assertNoGraphBreaks(double, torch.ones(())), 2)
                with self.assertNoGraphBreaks():
                    torch.compile(double, backend="eager")(torch.ones(()))

            def test_max_compiles(self):
                compiled = torch.compile(double, backend="eager")
                compiled(torch.ones(2))
                with self.assertMaxCompiles(0):
                    self.assertEqual(compiled(torch.zeros(2)).sum() + 1, 1)

            def test_capture(self):
                graph = capture_graph(lambda x: double(x).relu(), torch.ones(2, 3), dynamic=True)
                names = [node.name for node in graph.graph.nodes if node.op.startswith("call")]
                self.assertExpectedInline(" ".join(names), '''mul relu''')
                self.assertEqual(graph(*graph.meta["example_inputs"]), [torch.full((2, 3), 2.0)])
                self.assertEqual(graph.meta["example_inputs"][:2], [2, 3])

            def squared_twice(self, x):
                for _ in range(2):
                    x = x * x
                return x

            def test_capture_a_method(self):
                graph = capture_graph(self.squared_twice, torch.ones(1))
                self.assertEqual(graph.code.count("*"), 2)

            def test_capture_collectives(self):
                def summed(x):
                    dist.all_reduce(x)
                    return x * dist.get_rank()

                with fake_world(rank=5, world_size=8):
                    code = self.capture_graph(summed, torch.ones(2)).code
                self.assertRegex(code, r"(?s)all_reduce.* \\* 5")

        class Bad(TestCase):
            def test_output(self):
                self.assertCompiledMatchesEager(lambda x: Box(x + error()), torch.ones(1))

            def test_gradient(self):
                x = torch.randn(3, requires_grad=True)
                self.assertCompiledMatchesEager(lambda x: Scaled.apply(x).softmax(0), x)

            def test_captured_weight(self):
                weight = nn.Parameter(torch.ones(3))
                self.assertCompiledMatchesEager(lambda x: x * Scaled.apply(weight), torch.ones(3))

            def test_input(self):
                self.assertCompiledMatchesEager(lambda x: x.add_(error()) * 0, torch.ones(1))

            def test_buffer(self):
                self.assertCompiledMatchesEager(Counts(), torch.ones(1))

            def test_nothing(self):
                self.assertCompiledMatchesEager(lambda x: x, torch.ones(1))

            def test_breaks(self):
                self.assertNoGraphBreaks(breaks, torch.ones(1))

            def test_breaks_inside_torch(self):
                self.assertNoGraphBreaks(nn.Sequential(nn.GRU(1, 1)), torch.ones(1, 1))

            def test_no_graph(self):
                with self.assertNoGraphBreaks():
                    breaks(torch.ones(1))

            def test_breaks_in_a_block(self):
                with self.assertNoGraphBreaks():
                    torch.compile(breaks, backend="eager")(torch.ones(1))

            def test_a_break_makes_a_graph(self):
                with self.assertMaxCompiles(1):
                    torch.compile(breaks, backend="eager")(torch.ones(1))

            @parametrize("again", [0, 1])
            def test_recompiles(self, again):
                compiled = torch.compile(double, backend="eager", dynamic=False)
                with self.assertMaxCompiles(9):
                    for n in range(10):
                        compiled(torch.ones(n))
    """

    def check_twins(self, name, verdict, *texts):
        for suffix in ("", "_compiled"):
            with self.subTest(name + suffix):
                self.check(name + suffix, verdict, *texts)

    def test_right_code_passes(self):
        names = ["module", "in_place_on_aliases_and_results", "tolerance", "no_breaks"]
        for name in [*names, "max_compiles", "capture", "capture_a_method", "capture_collectives"]:
            self.check_twins(f"Good.test_{name}", "pass")

    def test_each_kind_of_difference_is_named(self):
        self.check_twins(
            "Bad.test_output", "failure", "outputs differ", "output.value", "at dynamo"
        )
        self.check_twins("Bad.test_gradient", "failure", "gradients differ", "args[0]")
        self.check_twins("Bad.test_captured_weight", "failure", "captured tensor 0")
        self.check_twins("Bad.test_input", "failure", "after the call differ", "args[0]")
        self.check_twins("Bad.test_buffer", "failure", "after the call differ", "self.calls")
        self.check_twins("Bad.test_nothing", "failure", "captured no computation")

    def test_a_break_is_given_with_its_line(self):
        for name in ("breaks", "breaks_in_a_block"):
            self.check_twins(f"Bad.test_{name}", "failure", "1 graph break", "test_sample.py:")

    def test_a_graph_that_a_break_made_is_explained(self):
        name = "Bad.test_a_break_makes_a_graph"
        self.check_twins(name, "failure", "compiled 2 graphs", "a graph break at test_sample.py:")

    def test_no_break_goes_unseen(self):
        self.check_twins("Bad.test_breaks_inside_torch", "failure", "graph break")
        self.check_twins("Bad.test_no_graph", "failure", "No graph was captured")

    def test_recompiles_are_counted_past_torchs_limit_whatever_ran_before(self):
        for again in (0, 1):
            name = f"Bad.test_recompiles_again_{again}"
            self.check_twins(name, "failure", "compiled 10 graphs; the limit is 9", "size mismatch")
