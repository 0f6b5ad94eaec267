"""The shape of the package: its surface, its layers, and what importing it costs."""

import ast
import graphlib
import importlib.util
import unittest

import torchtestkit
from test.support import ROOT, Project, slow_tier

# A layer imports only those on earlier lines.
LAYERS = [
    {"_base"},
    {"_settings"},
    {"_outcomes"},
    {"_variants"},
    {"_devices"},
    {"_sim", "_values", "_processes"},
    {"_compile", "_numerics", "_ci"},
    {"_suites", "_hypothesis", "_expect"},
    {"_execution"},
    {"_ranks"},
    {"_unittest"},
    {"_collection"},
    {"_cases"},
    {"pytest_plugin", "strategies"},
    {"_cli"},
    {"__init__", "__main__", "assertions", "compat"},
    {"_probes"},
]
SURFACE = """
    TestCase DeviceTestCase MultiProcessTestCase OperatorTestCase Sample Variant UsageError
    parametrize dtypes devices world_sizes slow requires skip xfail tolerance timeout
    isolated sequential fake_world mismatch_allowed capture_graph register_device snapshot
    KernelTestCase ModuleTestCase OptimizerTestCase
    register_guard register_state
    always_compile never_compile known_not_to_work_with_torch_compile
    ALL_DTYPES COMPLEX FLOAT8 FLOATING INTEGRAL LOW_PRECISION
""".split()  # noqa: SIM905


def imports_of(path):
    """The absolute names that a file of the package imports."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def import_graph():
    """For each module of the kit, the modules of the kit that it imports, even in a function."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "torchtestkit").rglob("*.py")
    }
    return {
        module: {name if name in files else name.rpartition(".")[0] for name in imports_of(path)}
        & files.keys()
        for module, path in files.items()
    }


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


class TestShape(unittest.TestCase):
    def test_the_public_surface(self):
        self.assertCountEqual(torchtestkit.__all__, SURFACE)
        reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
        for name in SURFACE:
            self.assertIsNotNone(getattr(torchtestkit, name))
            self.assertIn(f"`{name}", reference)

    def test_what_the_classes_add_to_unittest(self):
        import expecttest

        added = set(dir(torchtestkit.MultiProcessTestCase)) - set(dir(expecttest.TestCase))
        self.assertEqual(
            {name for name in added if not name.startswith("_")},
            {"variant", "compiled", "dtype", "make_tensor", "assertEqualAcrossRanks"}
            | {"compile", "eager", "capture_graph", "assertCompiledMatchesEager"}
            | {"assertNoGraphBreaks", "assertMaxCompiles", "assertNoLeaks", "assertDeviceAssert"}
            | {"assertNoHostSync"}
            | {"assertGradcheck", "assertSQNR", "assertMostlyEqual", "assertAsAccurate"}
            | {"assertMatchesOneProcess", "world_size", "backend", "auto_init", "init_method"},
        )

    def test_imports_run_one_way(self):
        height = {name: n for n, layer in enumerate(LAYERS) for name in layer}
        for path in (ROOT / "torchtestkit").rglob("*.py"):
            own = path.relative_to(ROOT).parts[1].removesuffix(".py")
            for name in imports_of(path):
                top, *inside = name.split(".")
                self.assertFalse(name.startswith("torch.testing._"), path)
                if top == "torchtestkit" and inside[0] != own:
                    layer = "__init__" if inside[0] in torchtestkit.__all__ else inside[0]
                    self.assertLess(height[layer], height[own], f"{path} imports {name}")
                if height[own] <= height["_outcomes"]:
                    self.assertNotEqual(top, "torch", path)

    def test_no_files_import_each_other_in_a_circle(self):
        graph = import_graph()
        self.assertIn("torchtestkit._execution.judge", graph["torchtestkit._execution.engine"])
        self.assertIsNone(circle_in(graph))

    def test_a_circle_inside_one_package_is_noticed(self):
        graph = import_graph()
        graph["torchtestkit._execution.recorder"].add("torchtestkit._execution.body")
        self.assertIn("torchtestkit._execution.recorder", circle_in(graph))

    def test_the_two_sides_of_the_fork_share_only_the_protocol(self):
        def side(module):
            return module.split(".")[2] if module.startswith("torchtestkit._ranks.") else None

        barred = {"parent": {"child"}, "child": {"parent", "diagnosis"}}
        barred |= dict.fromkeys(("protocol", "diagnosis"), frozenset({"parent", "child"}))
        for module, imported in import_graph().items():
            self.assertFalse(barred.get(side(module), set()) & set(map(side, imported)), module)

    def test_each_package_of_tests_is_named_after_one_of_the_kit(self):
        packages = {path.parent.name for path in ROOT.glob("test/*/__init__.py")}
        ours = {path.parent.name for path in ROOT.glob("torchtestkit/*/__init__.py")}
        self.assertEqual(packages - ours, {"composition", "gpu", "release_1_0"})


class TestCost(unittest.TestCase):
    def python(self, source):
        with Project(files={"main.py": source}) as project:
            run = project.command(["main.py"])
        self.assertEqual(run.status, 0, run)

    def test_pytest_loads_the_plugin_without_torch(self):
        source = """
            import sys

            def test_it(pytestconfig):
                assert pytestconfig.pluginmanager.has_plugin("torchtestkit")
                assert "torch" not in sys.modules
        """
        with Project(files={"test_x.py": source}) as project:
            run = project.run("pytest", env={"RUN_SLOW": "not ours to judge"})
        self.assertEqual(run.verdicts, {"test_x.test_it": "pass"}, run)

    def test_importing_changes_nothing_and_a_test_loads_nothing_heavy(self):
        self.python("""
            import os, random, signal, sys, threading, warnings
            sys.modules["numpy"] = None  # As if it were not installed.
            import torch

            def state():
                return (
                    dict(os.environ), random.getstate(), torch.get_rng_state().tolist(),
                    list(warnings.filters), list(sys.path), sys.excepthook,
                    list(map(signal.getsignal, signal.valid_signals())), threading.active_count(),
                )

            before, sys.argv, by_torch = state(), None, set(sys.modules)
            from torchtestkit import *
            assert state() == before

            class T(DeviceTestCase):
                def test_it(self): self.assertEqual([self.make_tensor(2, low=1, high=1)], [[1, 1]])

            T("test_it_cpu").debug()
            heavy = ("torch._dynamo", "hypothesis", "pytest", "torch.testing._internal")
            loaded = [name for name in sys.modules.keys() - by_torch if name.startswith(heavy)]
            assert not loaded, loaded
        """)


@unittest.skipUnless(importlib.util.find_spec("mypy"), "needs mypy")
@slow_tier
class TestTypes(unittest.TestCase):
    def test_checkers_see_through_marks(self):
        source = """
            from torchtestkit import FLOATING, DeviceTestCase, dtypes, parametrize, skip, slow

            @dtypes(FLOATING)
            class T(DeviceTestCase):
                @slow
                @skip("why", device="cuda")
                @parametrize("n", [1])
                def test_it(self, n: int) -> None: ...

            reveal_type(T().test_it)
            reveal_type(T().dtype)
            skip("why", devise="cuda")
        """
        options = ["--strict", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache'}"]
        with Project(files={"main.py": source}) as project:
            run = project.command(["-m", "mypy", *options, "main.py"], {"MYPYPATH": str(ROOT)})
        self.assertRegex(run.output, r'Revealed type is "def \(n: (builtins\.)?int\)"')
        self.assertIn('.dtype"', run.output)
        self.assertIn('Unexpected keyword argument "devise"', run.output)
        self.assertIn("Found 1 error", run.output)
