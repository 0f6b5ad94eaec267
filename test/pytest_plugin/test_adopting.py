"""`TORCHTESTKIT_ADOPT` gives other people's tests the guards, twins and known failures."""

import json
import unittest

from test._ci.journals import command
from test.pytest_plugin.support import UnderPytest, sample
from test.support import WITH_OTHERS, Project, by_tier, needs, needs_others, slow_tier

ADOPT = {"TORCHTESTKIT_ADOPT": "1"}
BOTH = {"TORCHTESTKIT_COMPILE": "both", "TORCHTESTKIT_COMPILE_BACKEND": "aot_eager"}


class TestGuards(UnderPytest):
    env = ADOPT | {
        "TORCHTESTKIT_STRICT_STATE": "1",
        "TORCHTESTKIT_TIMEOUT": "1",
        "TORCHTESTKIT_KNOWN_FAILURES": "known.toml",
    }
    files = {
        "test_x.py": sample("adopted.py"),
        "test_y.py": """
            import torch
            torch.manual_seed(9)
            def test_seeded_at_import(): assert torch.initial_seed() == 9
        """,
        "conftest.py": """
            import os, pytest, torch

            def pytest_runtest_setup(item):
                if item.name == "test_between_hooks":
                    os.environ["FROM_A_HOOK"] = "1"
                    torch.manual_seed(6)

            def pytest_runtest_teardown(item):
                if item.name == "test_between_hooks":
                    del os.environ["FROM_A_HOOK"]

            @pytest.hookimpl(hookwrapper=True)
            def pytest_runtest_makereport(item, call):
                setattr(item, f"report_of_{call.when}", (yield).get_result())
        """,
        "known.toml": """
            known = [
                {test = "test_x.test_known[1]", reason = "by its id"},
                {test = "test_x.py::test_known[2*]", reason = "by pytest's id"},
                {test = "test_x.test_known_to_skip", reason = "crashes", skip = true},
                {test = "TestUnittest.test_known", reason = "of unittest"},
                {test = "TestUnittest.test_stale", reason = "mended"},
            ]
        """,
    }

    def test_a_leak_fails_its_test_and_reaches_no_other(self):
        self.check("test_x.test_leaks", "failure", "leaked global state", "torch.float64")
        self.check("test_x.test_after_the_leak", "pass")
        self.check("TestUnittest.test_leaks", "failure", "leaked global state")
        self.check("TestUnittest.test_then", "pass")
        self.check_output("FAILED test_x.py::test_leaks")

    def test_what_a_fixture_tidies_is_no_leak(self):
        self.check("test_x.test_tidied_by_a_fixture", "pass")

    def test_a_conftests_hooks_keep_their_effects(self):
        self.check("test_x.test_between_hooks", "pass")
        self.check("test_x.test_after_the_hooks", "pass")

    def test_each_test_is_seeded(self):
        for run in self.runs:
            first, second = (line for line in run.log if line.startswith("seeded 1234 "))
            self.assertEqual(first, second)

    def test_the_projects_own_seed_wins(self):
        self.check("test_x.test_own_seed", "pass")
        self.check("test_y.test_seeded_at_import", "pass")

    def test_a_wide_fixtures_state_stays(self):
        self.check_all("TestUnderAWideFixture.test_state", ["[1]", "[2]"])
        self.check_all("test_x.test_late", ["[1]", "[2]"])

    def test_pytests_own_verdicts_stand(self):
        self.check("test_x.test_xfail", "xfail")
        self.check("test_x.test_skips", "skip", "theirs")
        self.check("TestUnittest.test_expected", "xfail")
        self.check("TestUnittest.test_skipped", "skip", "theirs")
        self.check_output("ERROR test_x.py::test_broken_fixture")
        self.check_log("report", ["failed"])

    def test_a_failure_says_how_to_rerun_it(self):
        self.check("test_x.test_fails", "failure", "assert tensor(2.) == 3", "Rerun: ")
        self.check("test_x.test_fails", "failure", "ADOPT=1", "pytest test_x.py::test_fails")

    def test_known_failures(self):
        self.check_all("test_x.test_known[", {"1]": "xfail", "2]": "xfail", "3]": "pass"})
        self.check("test_x.test_known_to_skip", "skip", "crashes")
        self.check("TestUnittest.test_known", "xfail", "of unittest")
        self.check("TestUnittest.test_stale", "failure", "The test passed, but")
        self.check_log("never", [])

    def test_no_mark_excuses_a_timeout(self):
        self.check("test_x.test_hangs", "failure", "timeout of 1 s", "time.sleep(100)")

    def test_a_timeout_in_a_fixture_leaves_the_next_test_fresh_fixtures(self):
        verdicts = {"set-up]": "failure", "teardown]": "failure", "never]": "pass"}
        self.check_all("test_x.test_fixture_hangs[", verdicts)


class TestTwins(UnderPytest):
    env = ADOPT | BOTH
    files = {
        "test_x.py": sample("twins.py"),
        "test_y.py": """
            import test_x, torchtestkit
            class TestKit(test_x.TestBase, torchtestkit.TestCase): test_replaced = None
        """,
        "conftest.py": """
            def pytest_collection_modifyitems(items):
                items[:] = [item for item in items if "compile_" not in item.name]
                assert not any(item.name.rstrip("]").endswith(("[compiled", "_compiled"))
                               for item in items)
        """,
    }

    def test_ids_and_verdicts(self):
        names = "fresh", "fresh[compiled]", "parameter[1]", "parameter[1-compiled]"
        verdicts = dict.fromkeys([*names, "miscompiled", "no_tensor"], "pass")
        verdicts |= {"miscompiled[compiled]": "failure", "no_tensor[compiled]": "skip"}
        self.check_all("test_x.test_", verdicts)
        self.check_all("TestPlain.test_own_instance", ["", "[compiled]"])

    def test_twins_of_unittest_follow_inheritance(self):
        verdicts = dict.fromkeys(["sum", "sum_compiled", "replaced"], "pass")
        self.check_all("TestBase.test_", verdicts | {"replaced_compiled": "failure"})
        self.check_all("TestDerived.test_", ["replaced", "replaced_compiled"])
        self.check_all("TestKit.test_", ["sum", "sum_compiled"])

    def test_triage_has_fresh_fixtures(self):
        for name in ("test_x.test_miscompiled[compiled]", "TestBase.test_replaced_compiled"):
            self.check(name, "failure", "Triage: it first fails at dynamo", "Compiled: 1 graph")
            for run in self.runs:
                self.assertRegex(run.texts[name], "(?s)E   Triage: .*E   Rerun: ")

    def test_the_summary(self):
        self.check_output("Compiled variants: 6 compiled, 1 compiled nothing, 2 failed")


@needs("pytest")
class TestDeadDevice(unittest.TestCase):
    SOURCE = """
        import pytest, torch

        @pytest.fixture
        def x():
            yield torch.ones(2, device="sim")

        def test_before(x): assert x.sum() == 2
        def test_asserts(x): x[torch.tensor([5], device="sim")]
        @pytest.mark.parametrize("n", range(3))
        def test_after(x, n): assert x.sum() == 2
    """

    def run_under(self, runner):
        with Project(files={"test_x.py": self.SOURCE}) as project:
            run = project.run(runner, env=ADOPT | {"TORCHTESTKIT_DEVICES": "sim"})
        self.assertEqual(run.verdicts.pop("test_x.test_asserts"), "failure", run)
        self.assertEqual(run.texts["test_x.test_asserts"].count("E   torchtestkit.DeadDevice"), 1)
        self.assertEqual((run.status, set(run.verdicts.values())), (1, {"pass"}), run)
        return run

    def test_it_stops_the_run(self):
        run = self.run_under("pytest")
        self.assertEqual(list(run.verdicts), ["test_x.test_before"])
        self.assertIn("left the device unusable. 3 tests did not run.", run.output)

    @slow_tier
    def test_under_xdist_the_rest_go_on(self):
        self.assertEqual(len(self.run_under("xdist").verdicts), 4)

    @slow_tier
    def test_a_twin_whose_report_is_made_again_is_still_the_culprit(self):
        env = ADOPT | BOTH | {"TORCHTESTKIT_DEVICES": "sim", "TORCHTESTKIT_COMPILE": "only"}
        with Project(files={"test_x.py": self.SOURCE}) as project:
            run = project.run("pytest", "--log-disable=torch.__trace", env=env)
        self.assertIn("left the device unusable. 3 tests did not run.", run.output)


@slow_tier
class TestLeakCheck(UnderPytest):
    env = ADOPT | {"TORCHTESTKIT_DEVICES": "sim", "TORCHTESTKIT_LEAK_CHECK": "1"}
    files = {
        "test_x.py": """
            import pytest, torch
            KEPT = []
            @pytest.fixture
            def x(): return torch.ones(99, device="sim")
            @pytest.fixture(scope="module")
            def wide(): return torch.ones(99, device="sim")
            @pytest.fixture(scope="module")
            def late(): return torch.ones(99, device="sim")
            def test_fixtures(x, wide): pass
            def test_late(request): request.getfixturevalue("late")
            def test_leaks(x): KEPT.append(x)
            class TestOnSelf:
                def test_it(self, x): self.x = x
        """
    }

    def test_fixtures_are_no_leaks(self):
        self.check_all("test_x.test_", {"fixtures": "pass", "late": "pass", "leaks": "failure"})
        self.check("TestOnSelf.test_it", "pass")


@slow_tier
@needs_others
class TestWithOtherPlugins(unittest.TestCase):
    SOURCE = """
        import asyncio, pathlib, pytest, torch

        def test_flaky(mocker):
            flag = pathlib.Path("flag")
            assert flag.exists() or flag.touch()
        def test_leaks(): torch.set_grad_enabled(False)
        async def test_awaits(): await asyncio.sleep(0)
        async def test_awaits_and_fails(): assert await asyncio.sleep(0)
    """

    def test_verdicts_and_the_journal(self):
        env = ADOPT | WITH_OTHERS | BOTH | {"TORCHTESTKIT_STRICT_STATE": "1"}
        options = "--reruns=1", "--asyncio-mode=auto", "--ttk-report=out"
        for runner in by_tier("pytest", "xdist"):
            with self.subTest(runner), Project(files={"test_x.py": self.SOURCE}) as project:
                run = project.command(
                    ["-m", "pytest", *options, *["-n2"] * (runner == "xdist")], env
                )
                (journal,) = (project.path / "out").iterdir()
                records = [json.loads(line) for line in journal.read_text().splitlines()]
                found = {r["finish"][12:]: r["verdict"] for r in records if "finish" in r}
                wanted = {"flaky": "pass", "awaits": "pass"}
                wanted |= {f"{name}[compiled]": "skip" for name in wanted}
                for name in ("leaks", "awaits_and_fails"):
                    wanted |= {name: "failure", f"{name}[compiled]": "failure"}
                self.assertEqual(found, wanted, run)


@needs("pytest")
class TestExcusingTodaysFailures(unittest.TestCase):
    source = """
        import unittest, pytest

        @pytest.mark.parametrize("n", [1])
        def test_function(n): raise KeyError

        class Plain(unittest.TestCase):
            def test_method(self): self.fail()

        class Unready(unittest.TestCase):
            def setUp(self): raise KeyError
            def test_set_up(self): pass
    """

    def test_only_what_no_expected_failure_covers_becomes_a_skip(self):
        with Project(files={"test_x.py": self.source}) as project:
            project.run("pytest", env=ADOPT | {"TORCHTESTKIT_REPORT": "out"})
            entries = command("report", project.path / "out", "--known-failures")[1]
            (project.path / "known.toml").write_text(entries)
            run = project.run("pytest", env=ADOPT | {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"})
        expected = dict.fromkeys(["test_x.test_function[1]", "Plain.test_method"], "xfail")
        self.assertEqual(run.verdicts, expected | {"Unready.test_set_up": "skip"}, run)
