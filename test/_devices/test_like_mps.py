"""A Mac's GPU always counts as in use, clears an error as it raises it, and has no float64."""

from test._devices.support import SimScenario
from test.support import Scenario, slow_tier


@slow_tier
class TestErrorsThatClear(Scenario):
    source = """
        # MPS keeps a kernel's error until the host waits, raises it once, and works again
        # (pytorch issue 166615). torch cannot tell whether MPS is in use.
        pending = []

        def synchronize():
            if pending: raise RuntimeError(pending.pop())

        torch.backends.mps.is_available = lambda: True
        torch.mps.synchronize = synchronize

        class T(TestCase):
            def test_1_culprit(self): pending.append("index 7 is out of bounds")
            def test_2_next(self): pass

            @isolated
            def test_3_expected(self):
                with self.assertDeviceAssert("out of bounds"):
                    pending.append("index 7 is out of bounds")
                with self.assertDeviceAssert("out of bounds"):
                    torch.ones(3)[torch.tensor([7])]
                with self.assertRaisesRegex(AssertionError, "tripped no"):
                    with self.assertDeviceAssert(): pass
    """

    def test_an_error_fails_its_test_and_the_run_goes_on(self):
        self.check("T.test_1_culprit", "error", "out of bounds", "mps", absent=["unusable"])
        self.check("T.test_2_next", "pass")

    def test_an_expected_assert_may_come_late_or_from_the_cpu(self):
        self.check("T.test_3_expected", "pass")


class TestNoFloat64(SimScenario):
    env = {"TORCHTESTKIT_DEVICES": "sim"}
    source = """
        from torch.overrides import TorchFunctionMode
        from torchtestkit import _devices

        _devices.selected()
        _devices.KNOWN["sim"].supports = _devices.KNOWN["mps"].supports

        class NoDoubles(TorchFunctionMode):
            # `EmptyTensor.cpp`, in torch's MPS backend, raises this for a float64 tensor.
            def __torch_function__(self, function, types, args=(), kwargs=None):
                y = function(*args, **kwargs or {})
                if torch.is_tensor(y) and y.dtype == torch.float64 and y.device.type != "cpu":
                    raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
                return y

        class OnAMac(DeviceTestCase):
            __test__ = False
            def setUp(self):
                mode = NoDoubles().__enter__()
                self.addCleanup(mode.__exit__, None, None, None)

        def square(wrong_on):
            class Square(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x):
                    ctx.save_for_backward(x)
                    return x * x

                @staticmethod
                def backward(ctx, g):
                    return g * ctx.saved_tensors[0] * (2.1 if g.device.type in wrong_on else 2)
            return Square.apply

        class Right(OnAMac):
            def test_function(self):
                self.assertGradcheck(torch.softmax, self.make_tensor(2, 3), -1, order=2)

            def test_module(self, device):
                layer = torch.nn.Linear(3, 2, device=device, dtype=torch.float16)
                self.assertGradcheck(layer, self.make_tensor(2, 3).half())

            def test_other_assertions(self):
                x = self.make_tensor(4)
                self.assertSQNR(x.half(), x, min_db=40)
                self.assertAsAccurate(x.half(), x.half(), x.cpu().double())
                self.assertRaisesRegex(AssertionError, "differ", self.assertEqual, x, x + 1)
                self.assertIn("float32", snapshot(x))

        @never_compile("is about eager kernels")
        class Suite(OnAMac, OperatorTestCase):
            op = reference = torch.nn.functional.silu
            def samples(self, device, dtype): yield (self.make_tensor(2, 3),)

        class Wrong(OnAMac):
            def test_formula(self): self.assertGradcheck(square("cpu sim"), self.make_tensor(3))
            def test_kernel(self): self.assertGradcheck(square("sim"), self.make_tensor(3))

            def test_closure(self):
                scale = self.make_tensor(3)
                self.assertGradcheck(lambda x: x * scale, self.make_tensor(3))
    """

    def test_right_code_passes(self):
        self.check_all_pass("Right")
        self.check("SuiteSIM.test_matches_reference_sim", "pass")
        self.check("SuiteSIM.test_gradients_sim", "pass")

    def test_a_wrong_formula_and_a_wrong_kernel_fail(self):
        self.check("WrongSIM.test_formula_sim", "failure", "finite differences")
        self.check("WrongSIM.test_kernel_sim", "failure", "on sim differs from the CPU's")

    def test_what_cannot_leave_the_device_is_a_skip(self):
        self.check("WrongSIM.test_closure_sim", "skip", "sim has no float64")
