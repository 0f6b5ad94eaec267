"""`-m` and the dtypes' switch select variants, and an editor is sent to the user's own line."""

import unittest

from test.support import PRELUDE, Project

SOURCE = """
    class T(DeviceTestCase):
        @slow
        @dtypes(torch.float16, torch.float32)
        def test_a(self): pass

        def test_b(self): pass

    class Suite(OperatorTestCase):
        op = reference = torch.sin

    @slow
    @devices("cpu")
    def test_f(device): pass
"""
CONFTEST = """
    import os

    def pytest_collection_finish(session):
        with open(os.environ["SAMPLE_LOG"], "a") as log:
            for item in session.items:
                parent = item.parent.reportinfo()[1] if item.cls else ""
                print(item.name, *item.location[:2], parent, file=log)
"""


class TestLabels(unittest.TestCase):
    def test_marks_and_lines(self):
        expression = "slow and not compiled and cpu and not float32 or not slow and not compiled"
        with Project(SOURCE, {"conftest.py": CONFTEST}) as project:
            arguments = ["--collect-only", "--strict-markers", "-W", "error", "-m", expression]
            run = project.run("pytest", *arguments, env={"TORCHTESTKIT_COMPILE": "both"})
        found = {name: rest for name, *rest in map(str.split, run.log)}
        own = [name for name in found if name.startswith(("test_a", "test_b", "test_f"))]
        self.assertEqual(own, ["test_a_cpu_float16", "test_b_cpu", "test_f[cpu]"], run)
        top = PRELUDE.count("\n")
        self.assertEqual(found["test_b_cpu"], ["test_sample.py", str(top + 6), str(top + 1)])
        self.assertEqual(found["test_gradients_cpu"], ["test_sample.py", *[str(top + 8)] * 2])

    def test_the_switch_selects_among_pytests_own_dtypes(self):
        source = """
            import pytest

            @pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
            @timeout(60)
            def test_it(dtype): log(dtype)
        """
        with Project(source) as project:
            run = project.run("pytest", "--ttk-dtypes=float32", "--ttk-seed=random")
        self.assertIn("TORCHTESTKIT_SEED=random", run.output)  # A drawn number would be untrue.
        self.assertEqual([*run.verdicts.values(), *run.log], ["skip", "pass", "torch.float32"], run)
