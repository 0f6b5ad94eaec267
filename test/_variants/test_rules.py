import unittest
from unittest import mock

from test.support import BOTH_RUNNERS, Scenario
from torchtestkit._variants.rules import torch_matches


class TestRules(Scenario):
    runners = BOTH_RUNNERS
    files = {"broken.py": "import no_such_dependency"}
    source = """
        import pytest

        class Skips(DeviceTestCase):
            @skip("half", dtype=LOW_PRECISION, device="cpu")
            @skip("elsewhere", device="cuda")
            @skip("old", torch="<2")
            @skip("big", when=lambda variant: variant.params["n"] > 1)
            @parametrize("n", [1, 2])
            @dtypes(torch.half, torch.float)
            def test_it(self, n): pass

            @skip("x", when=lambda variant: variant.params["missing"])
            def test_bad_condition(self): pass

        class Xfails(TestCase):
            @xfail("known", raises=(KeyError, ValueError), match="boom")
            @parametrize("error", [ValueError("boom"), ValueError("other"), TypeError("boom")])
            def test_raises(self, error): raise error

            @xfail("fixed by now")
            def test_stale(self): pass

            @xfail("known", when=lambda variant: variant.params["n"] == 2)
            @parametrize("n", [1, 2])
            def test_where(self, n): self.assertEqual(n, 1)

            @xfail("known")
            def test_subtest(self):
                with self.subTest(): self.fail()

            @xfail("known")
            def test_skips(self): pytest.skip("later")

            @xfail("known")
            def test_cleanup(self):
                self.addCleanup(lambda: 1 / 0)
                self.fail()

            @xfail("known")
            def test_did_not_raise(self):
                with pytest.raises(KeyError): pass

        class Prepared(TestCase):
            @classmethod
            def setUpClass(cls): Prepared.ready = True

            @skip("not ready", when=lambda variant: not getattr(Prepared, "ready", False))
            def test_it(self): pass

        class XfailSetUp(TestCase):
            def setUp(self): raise OSError("no fixture")

            @xfail("known")
            def test_it(self): self.fail()

        @tolerance(atol=1, rtol=0)
        class Tolerances(TestCase):
            def test_loosens_floats(self):
                self.assertEqual([torch.tensor(0.5), 0.5], [torch.tensor(0.0), 0.0])

            def test_not_integers(self): self.assertEqual(torch.tensor(1), torch.tensor(0))
            def test_not_booleans(self): self.assertEqual(torch.tensor(True), torch.tensor(False))
            def test_not_plain_values(self): self.assertEqual(0.5, 0.0)

            def test_explicit_wins(self):
                self.assertEqual(torch.tensor(0.5), torch.tensor(0.0), atol=0, rtol=0)

            @tolerance(atol=0, rtol=0)
            def test_method_wins(self): self.assertEqual(torch.tensor(1e-9), torch.tensor(0.0))

            @tolerance(atol=0.1)
            @tolerance(atol=9, dtype=torch.half)
            @dtypes(torch.half, torch.float)
            def test_narrowest_wins(self, dtype): self.assertEqual(torch.tensor(5, dtype=dtype), 0)

        class Needs(DeviceTestCase):
            @requires(torch=">=2.8", module="json", backend="gloo", memory="1MB", dtype=FLOATING)
            @requires(device_count=64, capability=(99, 0))
            def test_met(self): pass

            @requires(torch=">=99")
            def test_torch(self): pass

            @requires(module="no_such_package.part")
            def test_module(self): pass

            @requires(module="broken")
            def test_broken_module(self): pass

            @requires(memory="1000TB")
            def test_memory(self): pass

            @requires(backend="xccl")
            def test_backend(self): pass

            @requires(backend="ncll")
            def test_misspelt_backend(self): pass

        class NoDevice(TestCase):
            @requires(device_count=1)
            def test_it(self): pass

        @requires(module="no_such_module")
        class SkippedWhole(DeviceTestCase):
            @classmethod
            def setUpClass(cls): import no_such_module

            @classmethod
            def tearDownClass(cls): log("never")

            def test_it(self): pass
    """

    def test_skip_applies_where_all_its_conditions_hold(self):
        expected = dict.fromkeys(["1_cpu_float16", "2_cpu_float16", "2_cpu_float32"], "skip")
        self.check_all("SkipsCPU.test_it_n_", expected | {"1_cpu_float32": "pass"})
        self.check("SkipsCPU.test_it_n_2_cpu_float32", "skip", "big")

    def test_a_condition_that_raises_is_an_error(self):
        self.check("SkipsCPU.test_bad_condition_cpu", "error", "KeyError")

    def test_xfail_takes_only_the_failure_it_describes(self):
        self.check_all("Xfails.test_raises_error_", {"0": "xfail", "1": "error", "2": "error"})
        self.check("Xfails.test_raises_error_1", "error", "not the expected failure (known)")
        self.check_all("Xfails.test_where_n_", {"1": "pass", "2": "xfail"})
        self.check("Xfails.test_subtest", "xfail")
        self.check("Xfails.test_did_not_raise", "xfail")

    def test_conditions_are_asked_after_the_class_fixture(self):
        self.check("Prepared.test_it", "pass")

    def test_xfail_is_strict(self):
        self.check("Xfails.test_stale", "failure", "fixed by now", "Remove the mark")

    def test_xfail_covers_the_body_alone(self):
        self.check("Xfails.test_skips", "skip")
        self.check("Xfails.test_cleanup", "error", "ZeroDivisionError")
        self.check("XfailSetUp.test_it", "error", "no fixture")

    def test_tolerance(self):
        failing = ["not_integers", "not_booleans", "not_plain_values", "explicit_wins"]
        expected = dict.fromkeys([*failing, "method_wins", "narrowest_wins_float32"], "failure")
        expected |= {"loosens_floats": "pass", "narrowest_wins_float16": "pass"}
        self.check_all("Tolerances.test_", expected)

    def test_requires_says_what_is_needed_and_what_was_found(self):
        self.check("NeedsCPU.test_met_cpu", "pass")
        self.check("NeedsCPU.test_torch_cpu", "skip", "needs torch>=99; found 2.")
        self.check("NeedsCPU.test_module_cpu", "skip", "no_such_package.part")
        self.check("NeedsCPU.test_memory_cpu", "skip", "needs 1,000,000.0 GB", "free")
        self.check("NeedsCPU.test_backend_cpu", "skip", "needs the xccl backend")
        self.check("NoDevice.test_it", "skip", "needs an accelerator")

    def test_requires_does_not_skip_by_accident(self):
        self.check("NeedsCPU.test_broken_module_cpu", "error", "no_such_dependency")
        self.check("NeedsCPU.test_misspelt_backend_cpu", "error", 'Did you mean "nccl"?')

    def test_class_fixtures_do_not_run_around_skips(self):
        self.check_all("SkippedWholeCPU.", {"test_it_cpu": "skip"})
        self.check_log("never", [])


class TestTorchVersions(unittest.TestCase):
    def test_nightlies_and_source_builds_count_as_their_release(self):
        for version in ("2.9.0.dev1", "2.9.0a0+git1234", "2.9.0+cu128"):
            with self.subTest(version), mock.patch("torch.__version__", version):
                self.assertTrue(torch_matches(">=2.9"))
                self.assertFalse(torch_matches("<2.9"))
