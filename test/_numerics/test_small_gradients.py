"""What tolerances and conveniences must not hide."""

from test.support import Scenario, slow_tier


@slow_tier
class TestHidden(Scenario):
    runners = ("unittest",)
    arguments = {"unittest": ["-k", "gradients", "-k", "matches", "-k", "Check"]}
    source = """
        def loss(x): return (x * x).mean()

        def scaled(change):
            class Scaled(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x): return x.clone()
                @staticmethod
                def backward(ctx, grad): return change(grad)
            return Scaled.apply

        @dtypes(FLOATING)
        class Mean(OperatorTestCase):
            op = reference = loss
            def samples(self, device, dtype): yield (self.make_tensor(512, 512, low=-1, high=1),)

        @dtypes(torch.float32)
        class NoGradient(Mean):
            def op(x): return loss(x).detach() + 0 * x.sum()

        @dtypes(torch.float32)
        class Reused(OperatorTestCase):
            op, reference = torch.clone, torch.abs
            def samples(self, device, dtype):
                yield (x := -torch.ones(3),)
                yield (x.abs_(),)

        class Check(TestCase):
            def test_right(self): self.assertGradcheck(loss, torch.randn(128, 128) * 0.02)

            def test_half_off(self):
                wrong = scaled(lambda grad: 1.5 * grad)
                self.assertGradcheck(lambda x: loss(wrong(x)), torch.randn(128, 128) * 0.02)

            def test_drops_the_sign(self):
                self.assertGradcheck(lambda x: scaled(torch.abs)(x.sum()), torch.ones(2))

            def test_partial(self):
                linear = functools.partial(torch.nn.functional.linear, weight=torch.ones(1, 2))
                self.assertGradcheck(linear, torch.ones(2))
    """

    def test_a_small_gradient_is_still_checked(self):
        names = ("float16", "bfloat16", "float32", "float64")
        self.check_all("MeanCPU.test_gradients_cpu_", names)
        self.check("NoGradientCPU.test_gradients_cpu_float32", "failure", "the gradient by")
        self.check("Check.test_right", "pass")
        self.check("Check.test_half_off", "failure", "differs from finite differences")

    def test_a_sample_is_taken_as_it_was_yielded(self):
        self.check("ReusedCPU.test_matches_reference_cpu_float32", "failure", "sample 1 of 2")

    def test_gradcheck_tries_both_signs_and_sees_into_a_partial(self):
        self.check("Check.test_drops_the_sign", "failure")
        self.check("Check.test_partial", "pass")
