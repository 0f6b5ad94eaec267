"""Under `run`, `TORCHTESTKIT_ADOPT` brings plain `unittest` tests under the engine."""

import re
import unittest

from test.support import Project, Scenario, slow_tier

ENV = {
    "TORCHTESTKIT_ADOPT": "1",
    "TORCHTESTKIT_COMPILE": "both",
    "TORCHTESTKIT_COMPILE_BACKEND": "eager",
    "TORCHTESTKIT_STRICT_STATE": "1",
    "TORCHTESTKIT_KNOWN_FAILURES": "known.toml",
}
FILES = {
    "known.toml": 'known = [{test = "test_x.Plain.test_known", reason = "why"}]',
    "test_x.py": """
        import unittest, torch

        def differs_when_compiled(x): return x + torch.compiler.is_compiling()

        class Plain(unittest.TestCase):
            def setUp(self): self.x = torch.zeros(())
            def test_leaks(self): torch.set_grad_enabled(False)
            def test_seeded(self): self.assertEqual(torch.initial_seed(), 1234)
            def test_known(self): self.fail()
            def test_miscompiled(self): self.assertEqual(differs_when_compiled(self.x), 0)
            @unittest.expectedFailure
            def test_expected(self): self.fail()

        class Seeds(unittest.TestCase):
            @classmethod
            def setUpClass(cls): torch.manual_seed(7)
            def test_a(self): self.assertEqual(torch.ones(()) * torch.initial_seed(), 7)
    """,
}


class TestPlainTests(Scenario):
    runners, env, files = ("run",), ENV, FILES

    def test_ids_and_verdicts(self):
        eager = {"leaks": "failure", "known": "xfail", "expected": "xfail"}
        verdicts = eager | {f"{name}_compiled": verdict for name, verdict in eager.items()}
        verdicts |= {"seeded": "pass", "seeded_compiled": "skip"}
        verdicts |= {"miscompiled": "pass", "miscompiled_compiled": "failure"}
        self.check_all("Plain.test_", verdicts)

    def test_a_class_fixtures_seed_wins(self):
        self.check_all("Seeds.test_a", ["", "_compiled"])

    def test_a_twin_is_triaged(self):
        self.check("Plain.test_miscompiled_compiled", "failure", "first fails at dynamo")

    @slow_tier
    def test_the_rerun_command_runs_that_twin_alone(self):
        command = re.search("Rerun: (.*)", self.runs[0].texts["Plain.test_miscompiled_compiled"])
        with Project(files=FILES) as project:
            # The command names the known failures by their whole path, in a folder that is gone.
            run = project.command(re.sub(r"=\S+known.toml", "=known.toml", command[1]))
        self.assertRegex(run.output, r"(?s)FAIL: test_miscompiled_compiled.*Ran 1 test ", run)


@slow_tier
class TestOnlyCompiled(unittest.TestCase):
    def test_a_methods_name_selects_its_twin(self):
        with Project(files=FILES) as project:
            env = ENV | {"TORCHTESTKIT_COMPILE": "only"}
            run = project.run("run", "test_x.Seeds.test_a", env=env)
        self.assertEqual(run.verdicts, {"Seeds.test_a_compiled": "pass"}, run)
