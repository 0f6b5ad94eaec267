"""What pytest's fixtures and conftests do holds in ranks and in isolated tests."""

from test.pytest_plugin.support import UnderPytest, sample
from test.support import slow_tier

FILES = {
    "test_x.py": sample("in_ranks.py"),
    "pytest.ini": """
        [pytest]
        addopts = --answer 42 --strict-markers
        markers =
            world_size
            sequential
    """,
    "conftest.py": """
        import os, torch
        torch.set_default_dtype(torch.float64)
        os.environ.setdefault("RUNNER", str(os.getpid()))
        def pytest_addoption(parser): parser.addoption("--answer")
    """,
}


class TestForked(UnderPytest):
    env = {"TORCHTESTKIT_START_METHOD": "fork"}
    files = FILES

    def test_functions_run_among_their_fixtures(self):
        self.check_all("test_x.test_sum[cpu_float32_", ["ws2]", "ws3]"])
        self.check("test_x.test_isolated", "pass")

    def test_verdicts_of_ranks(self):
        self.check("test_x.test_one_rank_fails[ws2]", "failure", "rank 1: assert [1] == [0]")
        self.check("test_x.test_one_rank_fails[ws2]", "failure", "At index 0 diff", "Rerun: ")
        self.check_output("[rank 1] logged")
        self.check("test_x.test_crashes", "error", "SIGABRT", "os.abort()", absent=["pluggy"])
        self.check("test_x.test_skips[ws2]", "skip", "in a rank")
        self.check("test_x.test_xfails[ws2]", "xfail", "in a rank")
        self.check("test_x.test_wide_skip", "skip", "in a wide fixture")
        self.check("test_x.test_no_such_fixture", "error", "fixture 'nowhere' not found")

    def test_an_xfail_mark_that_a_child_adds_counts(self):
        self.check("test_x.test_marks_itself[KeyError]", "xfail", "marked late")
        self.check("test_x.test_marks_itself[OSError]", "error", "OSError")
        self.check("test_x.test_marks_itself[none]", "error", "XPASS(strict)")
        self.check("TestMarkedByAFixtureCPU.test_it_cpu", "xfail", "marked late")

    def test_teardown_runs_and_its_errors_count(self):
        self.check_log("teardown", ["0", "1", "0", "1", "2"])
        self.check("test_x.test_bad_teardown[ws2]", "error", "in the teardown")
        self.check("TestUnnamedCPU.test_last_cpu", "error", "in a wide teardown")

    def test_a_wide_fixture_runs_once(self):
        self.check_log("costly", ["set up", "torn down"])

    def test_deepspeeds_form(self):
        names = [f"stacked_a_{a}_b_1_c_2_cpu_ws3" for a in (1, 2)]
        names += [f"starts_a_child_a_{a}_cpu_ws{size}" for a in (1, 2) for size in (1, 2)]
        self.check_all("TestDeepSpeedsFormCPU.test_", names)

    def test_a_named_fixture_that_cannot_be_shared_is_an_error(self):
        name = "test_x.test_names_what_cannot_be_shared"
        self.check(name, "error", '"threaded", because it starts threads', 'scope="function"')
        self.check("test_x.test_records", "error", "cannot reach the report")

    def test_an_unnamed_one_is_set_up_in_each_rank_with_one_warning(self):
        self.check("TestUnnamedCPU.test_first_cpu", "pass")
        for run in self.runs:
            self.assertEqual(run.output.count('"threaded" is set up again in each child'), 1, run)


@slow_tier
class TestFreshInterpreters(UnderPytest):
    env = {"TORCHTESTKIT_START_METHOD": "spawn"}
    files = FILES
    runners = ("pytest",)
    arguments = {"pytest": ["-k", "(sum and ws2) or test_isolated or shared"]}

    def test_each_child_sets_up_every_fixture_and_the_run_says_so(self):
        names = "sum[cpu_float32_ws2]", "isolated", "names_what_cannot_be_shared"
        self.check_all("test_x.test_", names)
        self.check_log("costly", ["set up", "torn down"] * 3)
        self.assertEqual(self.runs[0].output.count('"costly" is set up again'), 1, self.runs[0])


@slow_tier
class TestFileLocks(UnderPytest):
    env = {"TORCHTESTKIT_START_METHOD": "fork"}
    files = {"test_x.py": sample("locks.py")}

    def test_a_lock_that_a_fixture_holds_does_not_block_the_other_processes(self):
        self.check_all("test_x.test_in_ranks[", ["waiting-ws3]", "trying-ws3]"])


@slow_tier
class TestImports(UnderPytest):
    env = {"PYTHONOPTIMIZE": "1"}
    runners = ("pytest",)
    arguments = {"pytest": ["--import-mode=importlib"]}
    files = {
        "tests/__init__.py": "",
        "tests/test_base.py": "class Checks:\n    def test_wrong(self): assert 1 == 2",
        "tests/test_x.py": """
            from torchtestkit import MultiProcessTestCase
            from .test_base import Checks
            class TestRanks(Checks, MultiProcessTestCase): pass
        """,
    }

    def test_a_rank_imports_and_rewrites_as_pytest_did(self):
        self.check("TestRanksCPU.test_wrong_cpu", "failure", "assert 1 == 2")
