"""Guards and tracked state that come from a package, a conftest or a test file."""

import contextlib
import os
import unittest
from unittest import mock

import torch

import torchtestkit as kit
from test._execution.support import machine, run
from test.support import Project, Scenario, by_tier, slow_tier
from torchtestkit._execution import plugins

ACME = """
    OPEN_HANDLES, MODE = [], {"name": "safe"}
"""
PLUGIN = """
    import contextlib
    import acme
    from torchtestkit import register_guard, register_state

    @contextlib.contextmanager
    def handles_closed(test_id, variant):
        before = len(acme.OPEN_HANDLES)
        yield
        assert len(acme.OPEN_HANDLES) == before, f"{test_id} on {variant.world_size} left a handle"

    def register():
        register_guard(handles_closed)
        register_state("acme's mode", lambda: acme.MODE, acme.MODE.update)
"""
SKIPS_ITSELF = """    register()
    raise __import__("unittest").SkipTest("after registering")"""
USES_ACME = """
    import acme

    @parametrize("fault", ["handle", "mode", "none"])
    class Faults:
        def test_it(self, fault):
            self.assertEqual(acme.MODE, {"name": "safe"})
            if getattr(self, "rank", 1) == 1:
                acme.OPEN_HANDLES += [1] * (fault == "handle")
                acme.MODE["name"] = "fast" if fault == "mode" else "safe"

    class Here(Faults, TestCase): pass

    @isolated
    class Isolated(Faults, TestCase): pass

    class Ranks(Faults, MultiProcessTestCase): pass
"""


def installed(function="acme_testing:register"):
    return {
        "site/acme.py": ACME,
        "site/acme_testing.py": PLUGIN,
        "site/acme-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        "site/acme-1.0.dist-info/entry_points.txt": f"[torchtestkit.plugins]\nacme = {function}\n",
    }


class Holds:
    source = USES_ACME
    env = {"TORCHTESTKIT_STRICT_STATE": "1", "PYTHONPATH": "site"}
    places = {"Here.test_it_fault_{}": "", "Isolated.test_it_fault_{}": "the isolated process: "}
    places |= {"RanksCPU.test_it_fault_{}_cpu": "rank 1: "}

    def test_the_guard_fails_the_test_and_is_named(self):
        for name, prefix in self.places.items():
            name, size = name.format("handle"), 2 if "rank" in prefix else None
            said = f"{prefix}test_sample.{name} on {size} left a handle"
            self.check(name, "failure", said, "the guard handles_closed", self.origin)

    def test_leaked_state_is_named_and_put_back(self):
        for name, prefix in self.places.items():
            leak = "acme's mode was {'name': 'safe'}, and was left as {'name': 'fast'}"
            self.check(name.format("mode"), "failure", f"{prefix}This test leaked", leak)
            self.check(name.format("none"), "pass")


class TestFromAPackage(Holds, Scenario):
    files = installed()
    origin = 'by the plugin "acme = acme_testing:register" of the package acme'


class TestFromAConftest(Holds, Scenario):
    runners = ("pytest",)
    files = {"acme.py": ACME, "conftest.py": PLUGIN + "    register()"}
    origin = "at conftest.py:"


class TestFromAnotherTestFile(Holds, Scenario):
    runners = by_tier("unittest", "pytest", "run")
    files = {"acme.py": ACME, "test_z.py": PLUGIN + SKIPS_ITSELF}
    origin = "at test_z.py:"


@slow_tier
class TestFromAHook(Scenario):
    runners = ("pytest",)
    files = {
        "acme.py": ACME,
        "conftest.py": PLUGIN + "    def pytest_configure(): register_guard(handles_closed)",
    }
    source = """
        import acme

        @isolated
        class T(TestCase):
            def test_1_named_functions(self): acme.OPEN_HANDLES.append(1)

        def test_2_registers(): register_state("late", lambda: 0, lambda value: None)

        @isolated
        class U(TestCase):
            def test_3_lambdas(self): pass
    """

    def test_a_child_repeats_it_or_says_why_not(self):
        self.check("T.test_1_named_functions", "failure", "left a handle")
        self.check("U.test_3_lambdas", "error", 'cannot repeat the state "late"', "top level")


class TestBrokenPlugin(unittest.TestCase):
    def test_it_is_an_error_of_every_test_module(self):
        files = installed("sys:exit") | {"test_2.py": "from test_sample import *"}
        with Project(USES_ACME, files) as project:
            run = project.run("unittest", env={"PYTHONPATH": "site"})
        self.assertEqual(run.status, 1, run)
        said = 'UsageError: The plugin "acme = sys:exit" of the package acme raised SystemExit'
        self.assertEqual(run.output.count(said), 2, run)


class TestInThisProcess(unittest.TestCase):
    def setUp(self):
        empty = mock.patch.multiple(plugins, others_guards=[], others_states={})
        empty.start()
        self.addCleanup(empty.stop)

    def verdict(self, body=lambda test: None, mark=lambda test: test, **switches):
        with machine(**switches):
            result = run(type("Sample", (kit.TestCase,), {"test_it": mark(body)}))
        self.text = result.texts.get("it", "")
        return result.told["it"]

    def test_guards_nest_in_order_and_once_each(self):
        calls = []

        def logging_as(name):
            @contextlib.contextmanager
            def guard(test_id, variant):
                calls.append(name)
                yield
                calls.append(name)

            return guard

        first = kit.register_guard(logging_as(1))
        kit.register_guard(logging_as(2))
        kit.register_guard(first)
        self.assertEqual(self.verdict(lambda test: test.fail()), ["failure"])
        self.assertEqual(calls, [1, 2, 2, 1])

    def test_a_guard_cannot_hide_a_failure(self):
        kit.register_guard(lambda test_id, variant: contextlib.suppress(BaseException))
        self.assertEqual(self.verdict(lambda test: test.fail()), ["failure"])

    def test_a_guard_cannot_skip_nor_be_excused(self):
        kit.register_guard(lambda test_id, variant: self.skipTest("no"))
        self.assertEqual(self.verdict(mark=kit.xfail("a bug")), ["error"])
        self.assertRegex(self.text, "The guard .*<lambda>, registered at .*only a test can skip")

    def test_a_guard_that_returns_no_context_manager(self):
        kit.register_guard(lambda test_id, variant: None)
        self.assertEqual(self.verdict(), ["error"])
        self.assertIn("must return a context manager", self.text)

    def test_a_getter_or_a_setter_that_raises_is_named(self):
        value = [1]
        kit.register_state("fragile", lambda: 1 / value[0], lambda _: {}["key"])
        self.assertEqual(self.verdict(lambda test: value.insert(0, 2)), ["error"])
        self.assertRegex(self.text, r'restored: the state "fragile", registered at .*KeyError')
        value[0] = 0
        self.assertEqual(self.verdict(), ["error"])
        self.assertIn('Raised by the state "fragile"', self.text)

    def test_values_that_equality_alone_would_get_wrong(self):
        generator, weights, nan = torch.Generator(), {"w": torch.ones(2)}, float("nan")
        kit.register_state("generator", generator.get_state, generator.set_state)
        kit.register_state("weights", lambda: weights, weights.update)
        kit.register_state("nan", lambda: nan + 1, self.fail)
        self.assertEqual(self.verdict(strict_state=True), ["pass"])
        state = generator.get_state()

        def leaks(test):
            weights["w"] += torch.rand(2, generator=generator) * 1e-6 + 1e-6

        self.assertEqual(self.verdict(leaks, strict_state=True), ["failure"])
        self.assertRegex(self.text, r"(?s)generator was .*weights was")
        self.assertEqual(self.verdict(leaks), ["pass"])
        self.assertTrue(torch.equal(generator.get_state(), state))
        self.assertEqual(weights["w"].tolist(), [1, 1])

    def test_a_value_that_was_swapped_comes_back_as_the_same_object(self):
        original = [torch.ones(1)]
        holder = {"value": original}
        kit.register_state("held", lambda: holder["value"], lambda old: holder.update(value=old))
        self.verdict(lambda test: holder.update(value=[]))
        self.assertIs(holder["value"], original)

    def test_misuse(self):
        def generator(test_id, variant):
            yield

        kit.register_state("taken", os.getcwd, os.chdir)
        for text, call in [
            ("Put @contextlib.contextmanager", lambda: kit.register_guard(generator)),
            (r"takes \(test_id, variant\)", lambda: kit.register_guard(lambda test: None)),
            (r"takes \(test_id, variant\)", lambda: kit.register_guard(contextlib.nullcontext())),
            ("as the name", lambda: kit.register_state(os.getcwd, os.chdir, "name")),
            (r"takes \(\)", lambda: kit.register_state("swapped", os.chdir, os.getcwd)),
            (r"takes \(value\)", lambda: kit.register_state("value", os.getcwd, 3)),
            ("Choose another", lambda: kit.register_state("taken", list, print)),
        ]:
            with self.subTest(text):
                self.assertRaisesRegex(kit.UsageError, text, call)
