"""What a run says about its compiled variants: evidence, triage and the summary."""

from test._compile.test_variants import BOTH
from test.support import Scenario, by_tier, slow_tier

ONLY = BOTH | {"TORCHTESTKIT_COMPILE": "only"}

STAGES = """
    @torch.library.custom_op("sample::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    # AOT autograd records a backward formula on fake tensors. Dynamo leaves it to eager.
    twice.register_autograd(lambda ctx, grad: grad * (2 if type(grad) is torch.Tensor else 3))

    def in_dynamo(x):
        return x + torch.compiler.is_compiling()

    class Stages(TestCase):
        def setUp(self):
            self.assertFalse(hasattr(self, "x"))
            self.x = torch.zeros(1, requires_grad=True)

        def test_not_compiled(self):
            log("ran")
            print("chatter")
            self.assertEqual(self.x + 1, [0])

        def test_dynamo(self):
            self.assertEqual(in_dynamo(self.x), [0])

        def test_aot(self):
            twice(self.x).sum().backward()
            self.assertEqual(self.x.grad, [2])

        def test_passes(self):
            log("passed")
            self.assertEqual(self.x + 1, [1])

        def test_skips_when_eager(self):
            if not self.compiled:
                self.skipTest("is for the compiler")
            self.assertEqual(in_dynamo(self.x), [0])

    class Ranks(MultiProcessTestCase):
        def test_dynamo(self):
            x = in_dynamo(torch.zeros(())) * self.rank
            dist.all_reduce(x)
            self.assertEqual(x, 0)
"""


class TestTriage(Scenario):
    runners = by_tier("pytest", "unittest")
    source = STAGES
    env = ONLY

    def test_each_fault_is_put_at_its_stage(self):
        self.check("Stages.test_not_compiled_compiled", "failure", "also fails when not compiled")
        self.check("Stages.test_dynamo_compiled", "failure", "first fails at dynamo")
        self.check("RanksCPU.test_dynamo_cpu_compiled", "failure", "first fails at dynamo")
        self.check(
            "Stages.test_aot_compiled",
            "failure",
            "first fails at AOT autograd. Stages passed: not compiled, dynamo.",
        )

    def test_a_stage_that_skips_is_no_answer(self):
        self.check("Stages.test_skips_when_eager_compiled", "failure", "Triage: no answer")

    def test_a_pass_runs_once_and_a_rerun_is_silent(self):
        self.check_log("passed", [""])
        self.check_log("ran", ["", ""])
        self.assertEqual(self.under("pytest").output.count("\nchatter\n"), 1)

    def test_torchs_trace_does_not_bury_a_failure(self):
        self.assertNotIn("torch.__trace", self.under("pytest").output)

    def test_a_failure_carries_its_evidence(self):
        self.check("Stages.test_dynamo_compiled", "failure", "Compiled: 1 graph, 1 operator, 0 g")


@slow_tier
class TestInductor(Scenario):
    env = {"TORCHTESTKIT_COMPILE": "both", "PYTHONWARNINGS": "error::DeprecationWarning"}
    env |= {"TORCHTESTKIT_STRICT_STATE": "1"}
    source = """
        import numpy as np
        import random

        class T(TestCase):
            def test_random(self):
                torch.randn(3)
                kept = torch.nn.Dropout()(torch.ones(32)) * 2
                drawn = [torch.rand(2).tolist(), np.random.rand(2).tolist(), random.random()]
                log(kept.tolist(), drawn)

        class Fault(TestCase):
            def setUp(self):
                from torch._inductor import config
                patch = config.patch({"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"})
                patch.__enter__()
                self.addCleanup(patch.__exit__, None, None, None)
                self.x = torch.ones(2)

            def test_it(self):
                self.assertEqual(self.x.relu(), [1, 1])

            def test_module(self):
                self.assertEqual(torch.nn.Sequential(torch.nn.ReLU())(self.x), [1, 1])

            @never_compile("compiles by itself")
            def test_assertion(self):
                self.assertCompiledMatchesEager(torch.relu, self.x)
    """

    def test_twins_see_the_same_random_numbers(self):
        self.check_all("T.test_random", ["", "_compiled"])
        eager, compiled = self.runs[0].log
        self.assertEqual(eager, compiled)

    def test_a_fault_in_inductor_is_put_there(self):
        passed = "first fails at inductor. Stages passed: "
        self.check("Fault.test_it_compiled", "failure", f"{passed}not compiled, dynamo, AOT")
        self.check("Fault.test_module_compiled", "failure", f"{passed}not compiled, dynamo, AOT")
        self.check("Fault.test_assertion", "failure", f"{passed}dynamo, AOT")


class TestSummary(Scenario):
    runners = by_tier("unittest", "xdist")
    env = ONLY | {"TORCHTESTKIT_COMPILE_BACKEND": "picky", "TORCHTESTKIT_COMPILE_TRIAGE": "0"}
    source = """
        from torch._dynamo import register_backend

        @register_backend
        def picky(graph, inputs):
            if "cos" in graph.code:
                raise RuntimeError("no cosines")
            return graph.forward

        def branches(x):
            if x.sum() > 0:
                x = x + 1
            return x

        def named(x, name):
            return x + len(name) + torch.compiler.is_compiling()

        def unrolled(x):
            for _ in range(2):
                print(end="")
                x = x + 1
            return x

        class T(TestCase):
            @parametrize("n", [1, 2])
            def test_breaks(self, n):
                self.assertEqual(branches(torch.ones(())), 2)

            def test_given_up(self):
                self.assertEqual(unrolled(torch.ones(())), 3)

            def test_inputs(self):
                self.assertEqual(torch.ones(2).shape, (2,))

            @known_not_to_work_with_torch_compile("cosine")
            def test_known(self):
                torch.ones(1).cos()

            @skip("unrelated")
            def test_skipped(self): pass

            def test_swallows(self):
                torch.ones(1).sin()
                try:
                    torch.ones(1).cos()
                except Exception:
                    pass

        class Sweep(TestCase):
            def test_it(self):
                for n in range(40):
                    self.assertEqual(named(torch.zeros(()), "x" * n), n + 1)

            def test_indexing_alone(self):
                self.assertEqual(torch.arange(4).view(2, 2)[1], [2, 3])

            def test_reshaping_alone(self):
                x = torch.ones(2, 2)
                self.assertEqual(x.flatten().shape, (4,))

            def test_scaffolding_inside_a_call(self):
                model = torch.nn.ReLU()
                model.register_forward_hook(lambda module, args, y: self.assertEqual(y, 1))
                model.register_forward_hook(mock.Mock(return_value=None))
                self.assertEqual(model(torch.ones(())) + 1, 2)

            exec("def test_no_source(self): self.assertEqual(torch.ones(()) + 1, 2)")

        class Ranks(MultiProcessTestCase):
            def test_one_rank_compiles(self):
                if self.rank:
                    branches(torch.ones(()))
    """

    def test_a_skip_says_why_nothing_was_compiled(self):
        self.check("T.test_given_up_compiled", "skip", "the graph broke at test_sample.py:")
        self.check("T.test_inputs_compiled", "skip", "captured no computation")
        self.check("Sweep.test_no_source_compiled", "skip", "source cannot be read")

    def test_an_error_of_the_compiler_cannot_be_swallowed(self):
        self.check("T.test_swallows_compiled", "error", "no cosines", "caught this error")

    def test_every_call_of_a_sweep_is_compiled(self):
        self.check("Sweep.test_it_compiled", "pass")

    def test_indexing_and_reshaping_are_evidence(self):
        self.check("Sweep.test_indexing_alone_compiled", "pass")
        self.check("Sweep.test_reshaping_alone_compiled", "pass")

    def test_the_summary(self):
        counts = "7 compiled, 3 compiled nothing, 1 known to fail, 1 failed, 1 skipped"
        for run in self.runs:
            self.assertIn(f"\nCompiled variants: {counts} (", run.output)
            self.assertRegex(
                run.output,
                r"Commonest graph breaks:\n  3 variants: .*(?i:data-dependent).*"
                r"\(test_sample.py:\d+\)\n  1 variant: .*\(test_sample.py:30\)\n(?!  )",
            )
