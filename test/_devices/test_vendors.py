"""Other people's devices. The vendor here names torch's spare type, and mocks the rest."""

import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

import torchtestkit as kit
from test.support import Project, Scenario, slow_tier
from torchtestkit._devices import registry

VENDOR = """
    import os, types, torch
    from torchtestkit import *

    def register():
        def synchronize(index=None):
            if module.dead:
                raise RuntimeError("npu fell off the bus")

        module = types.SimpleNamespace(
            dead=False, device_count=lambda: 2, is_available=lambda: True,
            is_initialized=lambda: module.dead, synchronize=synchronize,
            current_device=lambda: 0, set_device=lambda index: None,
            manual_seed_all=lambda seed: None, _is_in_bad_fork=lambda: False,
        )
        torch.utils.rename_privateuse1_backend("npu")
        torch._register_device_module("npu", module)
        register_device(
            "npu",
            dtypes=[LOW_PRECISION, torch.float32],
            tolerances={torch.float32: dict(atol=0.1, rtol=0), torch.float16: dict(atol=0, rtol=0)},
            backend="gloo",
            rules={
                "T.test_fft*": skip("has no FFT", when=lambda variant: variant.params["n"] > 1),
                "*.test_known": [xfail("is known", match="wrong"), timeout(60)],
                "T.test_marked": tolerance(atol=1.0),
                "T.test_long": slow,
            },
        )
"""

TESTS = """
    class T(DeviceTestCase):
        @dtypes(torch.float32, torch.float64)
        def test_dtype(self, device): log("device", device)

        def test_looser(self):
            self.assertEqual(torch.ones(2), torch.full((2,), 1.05))

        def test_not_equal(self):
            self.assertNotEqual(torch.ones(2), torch.full((2,), 1.05))

        def test_tighter(self):
            self.assertEqual(torch.zeros(2).half(), torch.full((2,), 1e-6).half())

        def test_explicit(self):
            self.assertEqual(torch.ones(2), torch.full((2,), 1.05), atol=0.01)

        @tolerance(atol=0.2)
        def test_marked(self):
            self.assertEqual(torch.ones(2), torch.full((2,), 1.5))

        @parametrize("n", [1, 2])
        def test_fft_of(self, n): pass

        def test_known(self): assert self.device == "cpu", "wrong"
        def test_long(self): pass

        @requires(memory="1MB")
        def test_memory(self): pass

        @isolated
        @devices("npu")
        def test_dead(self): torch.npu.dead = True

    class Ranks(MultiProcessTestCase):
        auto_init = False

        def test_it(self, device):
            log("rank", device, self.backend)
            self.assertEqual(torch.ones(()), torch.tensor(1.0 if device == "cpu" else 1.05))
"""


def installed(entry):
    return {
        "npu_kit-1.0.dist-info/METADATA": "Name: npu-kit\nVersion: 1.0\n",
        "npu_kit-1.0.dist-info/entry_points.txt": f"[torchtestkit.devices]\n{entry}\n",
    }


class TestEntryPoint(Scenario):
    runners = ("unittest",)
    env = {"TORCHTESTKIT_DEVICES": None}
    files = {"npu_kit.py": VENDOR, **installed("npu = npu_kit:register")}
    source = TESTS

    def check_both(self, name, on_cpu, on_npu, *texts):
        self.check(f"TCPU.test_{name.format('cpu')}", on_cpu)
        self.check(f"TNPU.test_{name.format('npu')}", on_npu, *texts)

    def test_dtypes(self):
        self.check_both("dtype_{}_float32", "pass", "pass")
        self.check_both("dtype_{}_float64", "pass", "skip", "does not support torch.float64")
        self.check_log("device npu", [":0"])

    def test_tolerances(self):
        self.check_both("looser_{}", "failure", "pass")
        self.check_both("not_equal_{}", "pass", "failure")
        self.check_both("tighter_{}", "pass", "failure")
        self.check_both("explicit_{}", "failure", "failure")

    def test_rules(self):
        self.check_both("fft_of_n_1_{}", "pass", "pass")
        self.check_both("fft_of_n_2_{}", "pass", "skip", "has no FFT")
        self.check_both("known_{}", "pass", "xfail")
        self.check_both("long_{}", "pass", "skip", "is slow")
        self.check_both("marked_{}", "failure", "pass")

    def test_a_module_with_no_memory_functions(self):
        self.check_both("memory_{}", "pass", "skip", "cannot measure it here")

    def test_the_health_guard(self):
        self.check("TNPU.test_dead_npu", "error", "npu fell off the bus")

    def test_ranks(self):
        self.check("RanksCPU.test_it_cpu", "pass")
        self.check("RanksNPU.test_it_npu", "pass")
        self.check_log("rank npu", [":0 gloo", ":1 gloo"])


@slow_tier
class TestCallInConftest(TestEntryPoint):
    """Ranks do not import it, unless the kit sees to that."""

    runners = ("pytest",)
    files = {"npu_kit.py": VENDOR, "conftest.py": "import npu_kit\nnpu_kit.register()"}


@slow_tier
class TestBrokenPlugins(unittest.TestCase):
    def run_with(self, code, devices=None, runner="unittest", **env):
        source = """
            class T(DeviceTestCase):
                @skip("never", device="npu")
                def test_it(self): pass
        """
        files = {"npu_kit.py": code, **installed("npu = npu_kit:register")}
        with Project(source, files) as project:
            return project.run(runner, env={"TORCHTESTKIT_DEVICES": devices, **env})

    def test_the_error_names_it_and_the_way_around(self):
        problems = {
            "import no_such_driver": "raised ModuleNotFoundError: No module named 'no_such_driver'",
            "def register(): pass": 'did not call register_device("npu")',
        }
        with ThreadPoolExecutor(2) as pool:
            runs = list(pool.map(self.run_with, problems))
        for run, problem in zip(runs, problems.values(), strict=True):
            self.assertEqual(run.status, 1, run)
            self.assertIn(f'"npu = npu_kit:register" of the package npu-kit {problem}', run.output)
            self.assertIn("TORCHTESTKIT_DEVICES=cpu", run.output)

    def test_pytest_has_it_as_an_error_of_the_file(self):
        run = self.run_with("import no_such_driver", runner="pytest", TORCHTESTKIT_REPORT="out")
        self.assertEqual(run.status, 2, run)
        self.assertIn("TORCHTESTKIT_DEVICES=cpu", run.texts[".test_sample"])

    def test_one_that_is_not_selected_is_not_imported_but_can_be_named(self):
        run = self.run_with("raise SystemExit(3)", "cpu")
        self.assertEqual(run.verdicts, {"TCPU.test_it_cpu": "pass"}, run)


class TestArguments(unittest.TestCase):
    def setUp(self):
        for patch in (
            mock.patch.object(torch, "hpu", mock.Mock(), create=True),
            mock.patch.object(registry.registrations, "is_open", True),
            mock.patch.object(registry, "add", side_effect=AssertionError("was accepted")),
        ):
            patch.start()
            self.addCleanup(patch.stop)

    def refused(self, text, kind="hpu", **options):
        with self.assertRaises(kit.UsageError) as caught:
            kit.register_device(kind, **options)
        self.assertRegex(str(caught.exception), rf"^register_device\(.*{text}")

    def test_the_type(self):
        self.refused("with no index", "hpu:0")
        self.refused("with no index", torch.device("hpu"))
        self.refused("has already", "cuda")
        self.refused("Import its backend first", "npu")
        del torch.hpu.synchronize
        self.refused("torch.hpu to have, as torch.cuda does: synchronize")

    def test_options(self):
        self.refused("such as torch.float16", dtypes=["half"])
        self.refused("no dtypes", dtypes=[])
        self.refused("Write a dict", tolerances=1e-3)
        self.refused("both parts", tolerances={torch.half: (1e-3, 1e-3)})
        self.refused("atol=-1", tolerances={torch.half: {"atol": -1, "rtol": 0}})
        self.refused("compared exactly", tolerances={torch.int8: {"atol": 1, "rtol": 0}})
        self.refused("backend=3", backend=3)
        self.refused("compile_backend=''", compile_backend="")
        self.refused("True or False", one_per_rank="no")

    def test_rules(self):
        self.refused("Write a dict", rules=[kit.slow])
        self.refused("glob of Class.test", rules={"test_fft": kit.slow})
        self.refused("Write a mark", rules={"*": "skip"})
        self.refused("Write a mark", rules={"*": kit.skip})
        self.refused("Write a mark", rules={"*": unittest.skip("why")})
        self.refused("@skip needs a reason", rules={"*": kit.skip("")})
        self.refused("@isolated cannot apply", rules={"*": kit.isolated})
        self.refused("another device", rules={"*": kit.skip("why", device="cpu")})

    def test_too_late(self):
        registry.registrations.is_open = False
        self.refused("after the first test class")
