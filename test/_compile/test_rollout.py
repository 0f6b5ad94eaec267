"""The switches that turn compiling on, and what happens when it cannot work."""

import unittest
from collections import Counter

from test._compile.test_variants import BOTH, MARKED
from test.support import PRELUDE, Project, Scenario, run_all, slow_tier

PLAIN = """
class T(TestCase):
    def test_plain(self):
        self.assertEqual(torch.ones(()) + 1, 2)
"""


@slow_tier
class TestPaths(Scenario):
    env = BOTH
    files = {
        "pyproject.toml": "[tool.torchtestkit]\ncompile-paths = ['ops']",
        "ops/__init__.py": "",
        "ops/test_in.py": PRELUDE + PLAIN.replace("class T", "class In"),
        "ops2/__init__.py": "",
        "ops2/test_out.py": f"""{PRELUDE}{PLAIN.replace("class T", "class Out")}
@always_compile
class Always(Out): pass

@never_compile("is about the logs")
class Never(Always): pass

@known_not_to_work_with_torch_compile("long fixed")
class Stale(Always): pass
""",
    }

    def test_the_switch_applies_to_those_folders(self):
        self.check_all("In.test_plain", ["", "_compiled"])
        self.check_all("Out.test_plain", [""])

    def test_marks_on_classes_apply_everywhere(self):
        self.check_all("Always.test_plain", ["", "_compiled"])
        self.check_all("Never.test_plain", [""])
        self.check_all("Stale.test_plain", {"": "pass", "_compiled": "failure"})


@slow_tier
class TestOptions(Scenario):
    env = {
        "PYTORCH_TEST_WITH_DYNAMO": "1",
        "TORCHTESTKIT_COMPILE_FULLGRAPH": "1",
        "TORCHTESTKIT_COMPILE_DYNAMIC": "on",
    }
    source = """
        def breaks(x):
            print(end="")
            return x + 1

        class T(TestCase):
            def test_body(self):
                self.assertEqual(breaks(torch.ones(())), 2)

            def test_explicit(self):
                self.compile(breaks)(torch.ones(()))

            def test_assertion(self):
                self.assertCompiledMatchesEager(breaks, torch.ones(()))

            def test_dynamic(self):
                double = self.compile(lambda x: x * 2)
                with self.assertMaxCompiles(1):
                    double(torch.ones(2)), double(torch.ones(3))
    """

    def test_fullgraph_applies_to_explicit_calls_and_dynamic_to_all(self):
        verdicts = {"body": "pass", "explicit": "error", "assertion": "error", "dynamic": "pass"}
        self.check_all("T.test_", {f"{name}_compiled": v for name, v in verdicts.items()})


@slow_tier
class TestCannotCompile(unittest.TestCase):
    def check(self, env, text):
        source = f"""{MARKED}
    class Ranks(MultiProcessTestCase):
        def test_it(self): double(torch.ones(1))
"""
        for run in run_all(source, env={"TORCHTESTKIT_COMPILE": "both"} | env):
            verdicts = Counter(v.replace("error", "failure") for v in run.verdicts.values())
            self.assertEqual(verdicts, {"pass": 4, "failure": 1, "skip": 2}, run)
            self.assertIn(text, run.output)

    def test_an_unknown_backend_is_one_error(self):
        self.check({"TORCHTESTKIT_COMPILE_BACKEND": "inducter"}, 'Did you mean "inductor"?')

    def test_a_missing_cpp_compiler_is_one_error(self):
        self.check({"CXX": "no-such-compiler"}, "inductor needs a C++ compiler")


@slow_tier
class TestCache(unittest.TestCase):
    source = """
        from torch._dynamo.utils import counters

        FACTOR = 2

        @torch.library.custom_op("sample::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        twice.register_fake(torch.empty_like)
        twice.register_autograd(lambda ctx, grad: grad * FACTOR)

        class Checks:
            def setUp(self):
                self.x = torch.ones(4, requires_grad=True)
                counters.clear()

            def test_plain(self):
                self.assertEqual((self.x * FACTOR).sum(), 8)
                self.addCleanup(lambda: log(counters["inductor"]["fxgraph_cache_hit"]))

            def test_custom_backward(self):
                twice(self.x).sum().backward()
                self.assertEqual(self.x.grad, [2] * 4)

        class Here(Checks, TestCase): pass
        class Ranks(Checks, MultiProcessTestCase): pass
    """

    def test_it_persists_in_the_users_folder_and_is_never_stale(self):
        with Project(self.source) as project:
            cache, file = project.path / "cache", project.path / "test_sample.py"
            env = {"PYTORCH_TEST_WITH_INDUCTOR": "1", "TORCHINDUCTOR_CACHE_DIR": str(cache)}
            env["TORCHTESTKIT_COMPILE_TRIAGE"] = "0"
            cold = project.run("unittest", env=env)
            warm = project.run("unittest", env=env)
            file.write_text(file.read_text().replace("FACTOR = 2", "FACTOR = 30"))
            edited = project.run("unittest", env=env)
            self.assertTrue(any(cache.iterdir()))
        self.assertEqual((cold.status, cold.log[0]), (0, "0"), cold)
        self.assertEqual((warm.status, warm.log), (0, ["1"] * 3), warm)
        self.assertEqual(list(edited.verdicts.values()), ["failure"] * 4, edited)
