"""The ways in which a runner, or a person, reaches a test."""

import unittest

import torchtestkit as kit
from test.support import BOTH_RUNNERS, Project, Scenario, by_tier, slow_tier

SOURCE = """
    class Dev(DeviceTestCase):
        __test__ = True

        @classmethod
        def setUpClass(cls): cls.prepared = cls.device

        @dtypes(torch.int8, torch.int16)
        def test_a(self): self.assertEqual(self.prepared, "cpu")

        def test_ab(self): pass

    class Twin(Dev):
        test_ab = None

    class Third(Twin): pass
    class Fourth(Twin): pass

    class Plain(TestCase):
        @parametrize("n", [1, 2])
        def test_a(self, n): pass

        @parametrize("n", [1, 2])
        def test_b(self, n): pass

        @always_compile
        @skip("only its id matters")
        def test_c(self): pass

        def test_d(self): pass
"""
NAMES = ["Dev.test_a", "Twin", "ThirdCPU.test_a", "Fourth.test_a_cpu_int8"]
NAMES += ["Plain.test_a", "Plain.test_b_n_2", "Plain.test_c"]


class TestByName(Scenario):
    source = SOURCE
    runners = ("unittest", *by_tier("pytest", "xdist"))
    arguments = dict.fromkeys(
        runners, tuple(f"test_sample.py::{n.replace('.', '::')}" for n in NAMES)
    )
    arguments["unittest"] = [f"test_sample.{name}" for name in NAMES]

    def test_a_source_name_selects_all_its_variants(self):
        for cls in ("DevCPU", "TwinCPU", "ThirdCPU"):
            self.check_all(f"{cls}.test_", ["a_cpu_int8", "a_cpu_int16"])
        self.check_all("Plain.test_a", ["_n_1", "_n_2"])
        self.check_all("Plain.test_c", {"": "skip", "_compiled": "skip"})

    def test_an_id_selects_one(self):
        self.check_all("FourthCPU.", ["test_a_cpu_int8"])
        self.check_all("Plain.test_b", ["_n_2"])
        self.check_all("Plain.test_d", [])


class TestByPattern(Scenario):
    runners = BOTH_RUNNERS
    source = SOURCE
    arguments = {
        "unittest": ("-k", "int16", "test_sample.Dev"),
        "pytest": ("-k", "int16", "test_sample.py::Dev", "test_sample.py::DevCPU"),
    }

    def test_patterns_see_variant_ids(self):
        self.check_all("", ["DevCPU.test_a_cpu_int16"])


class TestAcrossModules(Scenario):
    """A base that was imported, and so expanded, before its subclass was written."""

    runners = BOTH_RUNNERS
    files = {
        "base.py": """
            import os, torch
            from torchtestkit import *

            class Imported(DeviceTestCase):
                @dtypes(torch.int8)
                def test_it(self, *mocks):
                    self.assertEqual(len(mocks), type(self).__name__.count("Patched"))
        """,
        "test_only_imports.py": "from base import Imported",
    }
    source = """
        import base

        @mock.patch("os.getlogin")
        class Patched(base.Imported): pass

        class Borrows(DeviceTestCase):
            test_borrowed = base.Imported.test_it
    """

    def test_each_runs_once(self):
        names = ["ImportedCPU.test_it", "PatchedCPU.test_it", "BorrowsCPU.test_borrowed"]
        self.check_all("", [f"{name}_cpu_int8" for name in names])


class TestLoudWhenItCannotWork(unittest.TestCase):
    @slow_tier
    def test_pytest_without_the_plugin(self):
        with Project(SOURCE) as project:
            run = project.run("pytest", "-p", "no:torchtestkit", "-k", "Plain")
            self.assertEqual(set(run.verdicts.values()), {"failure"}, run)
            self.assertIn("-p torchtestkit", run.output)
            run = project.run(
                "pytest", "-p", "torchtestkit", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            )
            self.assertEqual(run.status, 0, run)

    def test_a_class_with_the_name_of_a_device_class(self):
        with Project(SOURCE + "\n    class DevCPU(unittest.TestCase): pass") as project:
            for runner in by_tier(*BOTH_RUNNERS):
                run = project.run(runner)
                self.assertNotEqual(run.status, 0, run)
                self.assertIn("would hide a device class", run.output)


class TestByHand(unittest.TestCase):
    def make(self, seen):
        @kit.devices("cpu")
        class Local(kit.DeviceTestCase):
            @kit.parametrize("n", [1, 2])
            def test_it(self, n):
                seen.append(n)
                self.assertEqual(n, 1)

        return Local

    def test_a_loader_given_the_class_finds_every_variant(self):
        seen, result = [], unittest.TestResult()
        cls = self.make(seen)
        for _ in range(2):
            unittest.TestLoader().loadTestsFromTestCase(cls).run(result)
        self.assertEqual((seen, result.testsRun, len(result.failures)), ([1, 2, 1, 2], 4, 2))

    def test_run_without_a_result(self):
        self.assertFalse(self.make([])("test_it_n_2_cpu").run().wasSuccessful())

    def test_debug_raises(self):
        self.make([])("test_it_n_1_cpu").debug()
        with self.assertRaisesRegex(AssertionError, "2 != 1"):
            self.make([])("test_it_n_2_cpu").debug()

    def test_an_unknown_name(self):
        with self.assertRaisesRegex(ValueError, "no such test method"):
            self.make([])("test_nothing")
