"""Migrated files that run in one process, under the real runners."""

import re
import unittest

from test._devices.support import needs_sim
from test.support import SLOW, Project, Scenario, by_tier, needs, slow_tier

IMPORTS = """
    import importlib, os, sys, unittest
    import torch
    from torchtestkit.compat.common_device_type import *
    from torchtestkit.compat.common_utils import *

    def log(*words):
        with open(os.environ["SAMPLE_LOG"], "a") as file:
            print(*words, file=file)
"""


class TestVerdicts(Scenario):
    files = {
        "test_sample.py": IMPORTS
        + """
    def hiding(test):
        return lambda self: test(self)

    class Base(TestCase):
        def test_base(self, device): log("base", type(self).__name__, device)

    class Derived(Base):
        def test_own(self, device): pass

    instantiate_device_type_tests(Base, globals())
    instantiate_device_type_tests(Derived, globals())

    class Elsewhere(TestCase):
        def test_it(self, device): log("elsewhere")

    instantiate_device_type_tests(Elsewhere, globals(), only_for="cuda")

    class Dev(TestCase):
        precision = 0.5

        @expectedFailureCPU
        def test_fails(self, device): self.fail()

        @expectedFailureCPU
        def test_should_fail(self, device): pass

        @onlyCUDA
        def helper(self): log("helper")

        def test_helper_skips(self): self.helper()

        @dtypes()
        @dtypesIfCUDA(torch.half)
        def test_opted_out(self, device, dtype): log("opted out")

        @dtypesIfCUDA(torch.half)
        def test_no_default(self, device, dtype): pass

        @deviceCountAtLeast(1)
        def test_one(self, devices): log("devices", devices)

        @deviceCountAtLeast(2)
        def test_two(self, devices): log("devices", devices)

        @largeTensorTest(lambda self, device: 8)
        def test_small(self, device): pass

        @largeTensorTest("100000GB")
        def test_large(self, device): pass

        def test_class_precision(self): self.assertEqual(1.0, 1.4)

        def test_message(self):
            self.assertEqual({"w": [torch.ones(2)]}, {"w": [torch.zeros(2)]}, "mine")

    instantiate_device_type_tests(Dev, globals())

    class Forgot(unittest.TestCase):
        @parametrize("n", [1, 2])
        def test_defaulted(self, n=1): pass

        @dtypes(torch.half)
        def test_dtypes(self, dtype=None): pass

        @onlyCUDA
        def test_only(self): pass

        @slowTest
        def test_slow(self): pass

        @skipIfTorchDynamo()
        def test_eager(self): pass

    @instantiate_parametrized_tests
    class Kit(TestCase):
        @hiding
        @parametrize("n", [1, 2])
        def test_hidden(self, n=1): pass

        @parametrize("a,b", [(1, 2, 3)])
        def test_uneven(self, a, b): pass

        @parametrize("n", [])
        def test_empty(self, n): pass

        def test_guard_1(self): torch.set_default_dtype(torch.float64)
        def test_guard_2(self): self.assertEqual(torch.get_default_dtype(), torch.float32)

    @instantiate_parametrized_tests
    class Async(unittest.IsolatedAsyncioTestCase):
        @parametrize("n", [1, 2])
        async def test_it(self, n): self.assertEqual(n, 1)

    class Tools(TestCase):
        def test_blocks_restore_what_they_change(self):
            import gc
            from torchtestkit.compat.common_cuda import tf32_off

            def state():
                return [torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled(),
                        gc.isenabled(), torch.backends.cudnn.allow_tf32]

            before = state()
            with set_default_dtype(torch.half), DeterministicGuard(True), disable_gc(), tf32_off():
                self.assertEqual(state(), [torch.half, True, False, False])
            self.assertEqual(state(), before)
            with freeze_rng_state():
                first = torch.rand(3)
            self.assertEqual(torch.rand(3), first)
            with TemporaryFileName() as name:
                torch.save(first, name)
            self.assertFalse(os.path.exists(name))

        def test_assertions_can_fail(self):
            import warnings

            def warn(): warnings.warn("careful")
            def once(regex):
                with self.assertWarnsOnceRegex(UserWarning, regex): warn()

            x = torch.ones(2)
            for check, good, bad in [
                (self.assertNotEqual, (x, x.double()), (x, x + 1e-7)),
                (self.assertEqualIgnoreType, (x, x.int()), (x, x.int() + 1)),
                (self.assertObjectIn, (x, [x]), (x, [x.clone()])),
                (self.assertNotWarn, [suppress_warnings(warn)], [warn]),
                (self.assertExpectedInline, ([1], "[1]\\n # a", 0, True), ([1], "[1]\\n # a")),
                (once, ["care"], ["ful"]),
                (self.assertEqual, (x.storage(), (x*1).storage()), (x.storage(), (-x).storage())),
            ]:
                check(*good)
                self.assertRaises(AssertionError, check, *bad)

        def test_gradcheck(self):
            x = torch.ones(2, dtype=torch.double, requires_grad=True)
            self.assertTrue(gradcheck(torch.sin, x) and gradgradcheck(torch.sin, x))
            self.assertRaises(RuntimeError, gradcheck, lambda x: x * x.detach(), x)

        def test_bad_arguments(self):
            class T(TestCase): pass

            for call, text in [
                (lambda: instantiate_device_type_tests(T, {}, only_for="cdua"), 'mean "cuda"'),
                (lambda: instantiate_device_type_tests(T, {}, except_for=["gpu"]), "no device"),
                (lambda: instantiate_device_type_tests(T, {}, "cpu", "cpu"), "both name"),
                (lambda: onlyOn("cdua"), 'mean "cuda"'),
                (lambda: skipIfTorchDynamo(log), "needs parentheses"),
                (lambda: dtypes("float16"), "torch.float16"),
                (lambda: dtypes(torch.half)(dtypes(torch.half)(log)), "Keep one"),
                (lambda: toleranceOverride({torch.half: 0.1}), "tol.atol="),
            ]:
                self.assertRaisesRegex(Exception, text, call)

        def test_missing_names(self):
            from torchtestkit.compat import common_utils

            with self.assertRaisesRegex(ImportError, 'mean "parametrize".*torchtestkit migrate'):
                from torchtestkit.compat.common_utils import parameterize
            with self.assertRaisesRegex(ImportError, "from torch.testing._internal import opinfo"):
                from torchtestkit.compat import opinfo
            with self.assertRaisesRegex(ImportError, "_internal.jit_utils.*torchtestkit migrate"):
                from torchtestkit.compat.jit_utils import JitTestCase
            self.assertFalse(hasattr(common_utils, "parameterize"))

    class WithNumpy(TestCase):
        def test_compare(self):
            numpy, x = importlib.import_module("numpy"), torch.ones(2)
            self.compare_with_numpy(torch.exp, numpy.exp, x)
            self.assertRaises(AssertionError, self.compare_with_numpy, torch.exp, numpy.sin, x)

        def test_every_name_exists(self):
            from torchtestkit._base.compat_names import offered

            for module, names in offered().items():
                for name in names:
                    getattr(importlib.import_module(f"torchtestkit.compat.{module}"), name)
            self.assertGreater(sum(map(len, offered().values())), 150)
            self.assertNotIn("torch.testing._internal.common_utils", sys.modules)
    """
    }

    def test_an_inherited_test_is_not_lost(self):
        self.check_all("DerivedCPU.", ["test_base_cpu", "test_own_cpu"])
        self.check_log("base", ["BaseCPU cpu", "DerivedCPU cpu"])

    def test_a_test_with_nowhere_to_run_is_a_visible_skip(self):
        self.check_all("Elsewhere", {".test_it": "skip"})
        self.check("DevCPU.test_opted_out_cpu", "skip", "lists no dtype for cpu")
        self.check_log("elsewhere", [])
        self.check_log("opted out", [])

    def test_rules_by_device(self):
        self.check("DevCPU.test_fails_cpu", "xfail")
        self.check("DevCPU.test_should_fail_cpu", "failure", "@expectedFailure says that it fails")
        self.check("DevCPU.test_helper_skips_cpu", "skip", "runs on cuda alone")
        self.check("DevCPU.test_two_cpu", "skip", "needs 2 devices")
        self.check("DevCPU.test_small_cpu", "pass")
        self.check("DevCPU.test_large_cpu", "skip", "GiB of free cpu memory")
        self.check_log("devices", ["['cpu']"])

    def test_assert_equal(self):
        self.check("DevCPU.test_class_precision_cpu", "pass")
        self.check("DevCPU.test_message_cpu", "failure", "['w'][0]", "2 of 2 elements", "mine")

    def test_a_decorator_that_was_not_applied_is_an_error(self):
        self.check("Forgot.test_defaulted", "error", "Put @instantiate_parametrized_tests")
        self.check("Forgot.test_dtypes", "error", "instantiate_device_type_tests")
        self.check("Forgot.test_only", "error", "needs a device")
        self.check("Kit.test_hidden", "error", "functools.wraps")

    def test_bad_axes(self):
        self.check("Kit.test_uneven", "error", "needs 2 values for a,b, not (1, 2, 3)")
        self.check("Kit.test_empty", "error", "axis is empty")
        self.check("DevCPU.test_no_default", "error", "needs a @dtypes(...)")

    def test_outside_the_kit(self):
        self.check("Forgot.test_slow", "skip", "PYTORCH_TEST_WITH_SLOW")
        self.check("Forgot.test_eager", "pass")
        self.check_all("Async.", {"test_it_n_1": "pass", "test_it_n_2": "failure"})

    def test_the_guards_apply(self):
        self.check("Kit.test_guard_2", "pass")

    def test_the_tools(self):
        for run in self.runs:
            found = {k: v for k, v in run.verdicts.items() if k.startswith("Tools.")}
            self.assertEqual(list(found.values()), ["pass"] * 5, run)

    @needs("numpy")
    def test_what_needs_numpy(self):
        self.check_all("WithNumpy.test_", ["compare", "every_name_exists"])


@slow_tier
@needs_sim
class TestSwitches(Scenario):
    runners = by_tier("pytest", "unittest")
    env = {
        "TORCHTESTKIT_DEVICES": "cpu,sim",
        "TORCHTESTKIT_COMPILE": "both",
        "TORCHTESTKIT_COMPILE_BACKEND": "eager",
        "PYTORCH_TEST_WITH_SLOW": "1",
    }
    files = {
        "test_sample.py": IMPORTS
        + """
    class T(TestCase):
        @slowTest
        @precisionOverride({torch.float32: 0.5})
        @parametrize("dtype", [torch.float32])
        def test_it(self, device, dtype):
            x = torch.ones(2, device=device, dtype=dtype)
            self.assertEqual(x * 2, x + 1.25)

        @skipIfTorchDynamo()
        @onlyCPU
        def test_eager(self): pass

        @xfailIfTorchDynamo
        @onlyAccelerator
        def test_known(self, device): self.assertFalse(self.compiled)

        @xfailIfTorchDynamo
        def test_only_tracing_fails(self, device): self.assertEqual(torch.ones(()) + 1, 2)

    instantiate_device_type_tests(T, globals())
    """
    }

    def test_a_migrated_file_gets_compiled_variants_and_sim(self):
        for device, eager, known in [("cpu", "pass", "skip"), ("sim", "skip", "pass")]:
            verdicts = {
                f"test_it_float32_{device}_float32": "pass",
                f"test_it_float32_{device}_float32_compiled": "pass",
                f"test_eager_{device}": eager,
                f"test_eager_{device}_compiled": "skip",
                f"test_known_{device}": known,
                f"test_known_{device}_compiled": known.replace("pass", "xfail"),
                f"test_only_tracing_fails_{device}": "pass",
                f"test_only_tracing_fails_{device}_compiled": "pass",
            }
            self.check_all(f"T{device.upper()}.", verdicts)


@slow_tier
class TestScript(unittest.TestCase):
    def test_an_id_with_a_dot_can_be_rerun(self):
        source = """
    class T(TestCase):
        @parametrize("n", [[0.5], 0.5, 10.5], name_fn=str)
        def test_it(self, n):
            log(n)
            self.assertIsInstance(n, float)

    if __name__ == "__main__":
        run_tests()
        """
        with Project(files={"test_x.py": IMPORTS + source}) as project:
            for command in ["python -m unittest"] + ["python test_x.py"] * SLOW:
                again = project.command(
                    re.search("Rerun: (.*)", project.command(command).output)[1]
                )
                self.assertEqual((again.status, again.log), (1, ["[0.5]"]), again)

    @needs("numpy")
    def test_run_tests_beside_a_name_that_stayed_behind_with_a_report(self):
        source = """
    from torch.testing._internal.common_utils import skipIfNoLapack

    class T(TestCase):
        @skipIfNoLapack
        @parametrize("n", [1, 2])
        def test_it(self, device, n): self.assertEqual(n, 1)

    instantiate_device_type_tests(T, globals())
    if __name__ == "__main__":
        run_tests()
        """
        with Project(files={"test_x.py": IMPORTS + source}) as project:
            run = project.command(["test_x.py", "-v"], {"TORCHTESTKIT_REPORT": "out"})
            journal = "".join(path.read_text() for path in project.path.glob("out/*.jsonl"))
        self.assertEqual(run.status, 1, run)
        self.assertRegex(run.output, r"(?s)n_1_cpu .*ok\n.*Ran 2 tests.*FAILED \(failures=1\)")
        self.assertIn("TCPU.test_it_n_2_cpu", journal)
