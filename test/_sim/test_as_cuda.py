"""TORCHTESTKIT_SIMULATE=cuda: what works, what is a skip, and how the switch arrives."""

import unittest

from test._devices.support import needs_sim
from test._sim.support import AS_CUDA, ProgramScenario, programs
from test.support import Project, slow_tier

NOTICE = "torchtestkit: cuda is simulated on the CPU."
SAYS_SO = "cuda is simulated, and sim does not simulate"


class TestPrograms(ProgramScenario):
    files = programs("as_cuda", "limits")

    def test_cuda_behaves_as_on_two_gpus(self):
        self.check_program_passes("as_cuda")

    def test_a_limit_is_a_skip_that_nothing_swallows(self):
        for run in self.runs:
            names = [name for name in run.verdicts if name.startswith(("Plain.", "Kit."))]
            self.assertEqual(len(names), 27, run)
            for name in names:
                self.check(name, "skip", SAYS_SO)

    def test_the_header_and_the_summary_say_so(self):
        for run in self.runs:
            self.assertEqual(run.output.count(NOTICE), 2, run)


class TestPytestFunctions(ProgramScenario):
    """The flag alone reaches the first conftest, and the processes that a test starts."""

    runners = ("pytest",)
    env = {}
    arguments = {"pytest": ["--ttk-simulate=cuda"]}
    files = {
        "conftest.py": "import torch\nassert torch.cuda.is_available()",
        "test_f.py": """
            import contextlib, subprocess, sys
            import pytest, torch, torchtestkit

            def sparse(): torch.eye(2).cuda().to_sparse()

            @pytest.fixture
            def swallowing():
                with contextlib.suppress(Exception): sparse()

            def test_1_leaves_work_in_flight():
                global x
                with torch.cuda.stream(torch.cuda.Stream()): x = torch.ones(2).cuda() + 1
            def test_2_is_not_blamed(): x + 1
            def test_raises():
                with pytest.raises(Exception): sparse()
            def test_raises_another():
                with pytest.raises(ValueError), contextlib.suppress(Exception): sparse()
            def test_fixture(swallowing): pass
            @pytest.mark.xfail(strict=True)
            def test_xfail(): sparse()
            def test_fails_for_itself(): assert torch.ones(1).cuda() == 2
            def test_own_check_of_the_device(): raise RuntimeError("x must be a CUDA tensor")
            def test_quotes_the_driver(): assert "Found no NVIDIA driver" in "another text"
            class TestWaits(torchtestkit.TestCase):
                def test_caught(self):
                    with self.assertNoHostSync(), contextlib.suppress(Exception):
                        torch.ones(1, device="cuda").item()
                def test_next(self):
                    with self.assertNoHostSync(): pass
            def test_race_is_swallowed():
                y = torch.zeros(2, device="cuda")
                with contextlib.suppress(Exception), torch.cuda.Stream(): y + 1
            def test_child():
                code = "import os; assert os.environ['TORCHTESTKIT_SIMULATE'] == 'cuda'"
                subprocess.run([sys.executable, "-c", code], check=True)
        """,
    }

    def test_verdicts(self):
        passes = "1_leaves_work_in_flight", "2_is_not_blamed", "child"
        skips = "raises", "raises_another", "fixture", "xfail"
        failures = "fails_for_itself", "own_check_of_the_device", "race_is_swallowed"
        failures += ("quotes_the_driver",)
        groups = {"pass": passes, "skip": skips, "failure": failures}
        self.check_all("test_f.test_", {n: v for v, names in groups.items() for n in names})
        self.check("test_f.test_raises", "skip", SAYS_SO)
        self.check("test_f.test_race_is_swallowed", "failure", "A race", "was caught")
        self.check("TestWaits.test_caught", "failure", "host waits for cuda at test_f.py:")
        self.check("TestWaits.test_next", "pass")

    def test_the_header_and_the_summary_say_so(self):
        self.assertEqual(self.runs[0].output.count(NOTICE), 2, self.runs[0])


@slow_tier
class TestFunctionsInRanks(ProgramScenario):
    runners = ("pytest",)
    source = """
        import contextlib

        @devices("cuda")
        @world_sizes(2)
        @parametrize("kind", ["limit", "race"])
        def test_swallowed(device, kind):
            x = torch.ones(2, device=device)
            work = dist.all_reduce(x, async_op=True)
            with contextlib.suppress(Exception):
                x + 1 if kind == "race" else x.new_ones(1).to_sparse()
            work.wait()
    """

    def test_findings_decide_there_too(self):
        (run,) = self.runs
        found = {("race" in name): verdict for name, verdict in run.verdicts.items()}
        self.assertEqual(found, {True: "failure", False: "skip"}, run)


@needs_sim
class TestTheSwitch(unittest.TestCase):
    def test_it_waits_for_torch_and_explains_a_real_gpu(self):
        source = """
            import os, sys
            import torchtestkit
            print("torch" in sys.modules)
            from torchtestkit._base.imports import after_import

            def add_a_gpu(): sys.modules["torch.cuda"].device_count = lambda: 1
            after_import("torch.cuda", add_a_gpu)
            for _ in range(2):
                try: import torch
                except torchtestkit.UsageError as error: print(error)
        """
        with Project(files={"main.py": source}) as project:
            waited, first, again = project.command(["main.py"], AS_CUDA).output.splitlines()
        self.assertEqual((waited, again), ("False", first))
        self.assertRegex(first, 'real GPU.* hide it with CUDA_VISIBLE_DEVICES=""')

    @slow_tier
    def test_the_key_reaches_a_kit_modules_decorators_and_its_ranks(self):
        source = """
            @unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
            @devices("cuda")
            class T(MultiProcessTestCase):
                def test_it(self): log(dist.get_backend(), torch.cuda.device_count())
                @world_sizes(9)
                def test_nine(self): pass
        """
        files = {"pyproject.toml": '[tool.torchtestkit]\nsimulate = "cuda"'}
        for runner in ("unittest", "run"):
            with self.subTest(runner), Project(source, files) as project:
                run = project.run(runner, env={"TORCHTESTKIT_DEVICES": None})
                self.assertEqual(run.log, ["nccl 2"] * 2, run)
                self.assertIn("found 8", run.texts["TCUDA.test_nine_cuda_ws9"])
                self.assertEqual(run.output.count(NOTICE), 2, run)

    @slow_tier
    def test_pytest_has_no_warning_about_the_early_import(self):
        with Project(files={"test_x.py": "def test_it(): pass"}) as project:
            run = project.run("pytest", "-Werror::pytest.PytestWarning", env=AS_CUDA)
        self.assertEqual(run.verdicts, {"test_x.test_it": "pass"}, run)

    @slow_tier
    def test_misuse(self):
        for env, said in (
            ({"TORCHTESTKIT_SIMULATE": "gpu"}, 'Did you mean "cuda"?'),
            (AS_CUDA | {"TORCHTESTKIT_DEVICES": "sim"}, "Select cuda instead"),
        ):
            with self.subTest(said), Project("class T(TestCase): pass") as project:
                run = project.command(["test_sample.py"], env)
                self.assertIn(said, run.output)
                self.assertNotEqual(run.status, 0)

    @slow_tier
    def test_env_and_doctor_say_simulated(self):
        with Project() as project:
            for command in (["env"], ["doctor", "variants"]):
                run = project.command(["-m", "torchtestkit", *command], AS_CUDA)
                self.assertEqual(run.status, 0, run)
                for line in ("CUDA: simulated", "2 cuda (simulated)", "Simulated GPU"):
                    self.assertIn(line, run.output)
