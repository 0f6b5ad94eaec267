"""`@isolated`, `@sequential`, `fake_world`, the debugger, coverage, and sharing a machine."""

import importlib.util
import json
import os
import re
import unittest
from unittest import mock

import torch
import torch.distributed as dist

from test.support import WITH_OTHERS, Project, Scenario, needs, needs_others, run_all, slow_tier
from torchtestkit import UsageError, fake_world
from torchtestkit._devices import KNOWN
from torchtestkit._ranks.parent import sharing


class TestIsolated(Scenario):
    source = """
        touched = []

        @isolated
        class Alone(DeviceTestCase):
            @classmethod
            def setUpClass(cls): log("class", os.getpid())

            @parametrize("n", [1, 2])
            def test_fresh(self, n, device):
                touched.append(n)
                self.assertEqual((touched, device, dist.is_initialized()), ([n], "cpu", False))
                self.assertNotIn("RANK", os.environ)

        class Mixed(TestCase):
            @classmethod
            def setUpClass(cls): cls.prepared = True

            @isolated
            def test_crashes(self): os.abort()

            @isolated
            def test_fails(self):
                self.addCleanup(self.fail, "a slow cleanup ends")
                self.addCleanup(time.sleep, 3.5)
                self.assertFalse(self.prepared)

            @isolated
            @timeout(0.5)
            def test_hangs(self): time.sleep(1000)

            def test_here(self): self.assertEqual((touched, self.prepared), ([], True))
    """

    def test_each_gets_a_process_with_its_fixtures(self):
        self.check_all("AloneCPU.test_fresh_n_", ["1_cpu", "2_cpu"])
        self.check("Mixed.test_here", "pass")
        for run in self.runs:
            self.assertEqual((len(run.log), len(set(run.log))), (2, 2))

    def test_its_faults_cost_one_test(self):
        self.check("Mixed.test_crashes", "error", "isolated process was killed by SIGABRT")
        self.check(
            "Mixed.test_fails", "failure", "True is not false", "cleanup ends", absent=["rank"]
        )
        self.check("Mixed.test_hangs", "failure", "timeout of 0.5 s", "in test_hangs")


@slow_tier
class TestSequential(Scenario):
    runners = ("xdist",)
    source = """
        def span(kind):
            began = time.time()
            time.sleep(0.15)
            log(kind, began, time.time())

        class T(TestCase):
            @parametrize("n", range(12))
            def test_a(self, n): span("shared")

            @sequential
            @parametrize("n", range(4))
            def test_b(self, n): span("alone")

            @parametrize("n", range(8))
            def test_c(self, n): span("shared")
    """

    def test_only_the_others_overlap(self):
        spans = [(kind, *map(float, times)) for kind, *times in map(str.split, self.runs[0].log)]
        overlapping = {a[0] for a in spans for b in spans if a != b and a[1] < b[2] and b[1] < a[2]}
        self.assertEqual((len(spans), overlapping), (24, {"shared"}))


class TestFakeWorld(unittest.TestCase):
    def test_one_process_plays_any_rank(self):
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        for rank, rows in ((0, 3), (3, 1)):
            with fake_world(rank=rank, world_size=4):
                self.assertEqual((dist.get_rank(), dist.get_world_size()), (rank, 4))
                dist.all_reduce(torch.ones(1))
                mesh = init_device_mesh("cpu", (4,))
                shard = distribute_tensor(torch.ones(10), mesh, [Shard(0)]).to_local()
                self.assertEqual(len(shard), rows)
            self.assertFalse(dist.is_initialized())

    def test_misuse(self):
        for rank, size in ((2, 2), (-1, 2), (0, 0), ("0", 2), (0, 2.0)):
            with self.assertRaises(UsageError), fake_world(rank=rank, world_size=size):
                pass
        with fake_world(rank=0, world_size=2):
            nested = fake_world(rank=1, world_size=2)
            self.assertRaisesRegex(UsageError, "no default group", nested.__enter__)


@slow_tier
class TestDebugger(unittest.TestCase):
    def test_every_way_in_stops_at_the_users_locals(self):
        source = """
            import pdb

            class T(MultiProcessTestCase):
                def test_1_set_trace(self):
                    secret = 10 + self.rank
                    if self.rank: pdb.set_trace()
                    dist.barrier()

                def test_2_of_torch(self):
                    secret = 20 + self.rank
                    dist.breakpoint(rank=1)

                def test_3_fails(self):
                    secret = 30 + self.rank
                    self.assertEqual(secret, 30)
                    dist.barrier()

                def test_4_all_fail(self):
                    secret = 41
                    self.fail()

            def test_5_plain():
                secret = 51
                assert not secret

            class U(TestCase):
                @isolated
                def test_6_quits(self):
                    secret = 61
                    self.fail()

                def test_7_never_runs(self): log("ran")
        """
        typed = "p secret\nup\np secret\nc\n" + "p secret\nc\n" * 4 + "p secret\nq\n"
        with Project(source, {"typed": typed}) as project:
            run = project.command("python -m pytest --pdb < typed")
        answers = re.findall(r"\(Pdb ?([a-z]*)( \d)?\) (\d+)", run.output)
        self.assertEqual([int(a[2]) for a in answers], [11, 11, 21, 31, 41, 51, 61], run)
        self.assertEqual([a[0] for a in answers], ["rank"] * 5 + ["", "isolated"])
        self.assertIn("4 failed, 2 passed", run.output)
        self.assertEqual(run.log, [])

    def test_one_rank_stops_and_so_does_the_clock(self):
        source = """
            class T(MultiProcessTestCase):
                @timeout(3)
                def test_it(self):
                    answer = 41
                    if self.rank:
                        log("stopped")
                        breakpoint()
                    dist.barrier()
        """
        typist = "until [ -s log.txt ]; do sleep 0.1; done; sleep 4; echo p answer + 1; echo c"
        with Project(source) as project:
            for runner in ("unittest -b", "pytest"):
                run = project.command(f"({typist}) | python -m {runner}")
                self.assertEqual(run.status, 0, run)
                self.assertIn("(Pdb rank 1) 42", run.output)


@slow_tier
@unittest.skipUnless(importlib.util.find_spec("coverage"), "needs coverage")
class TestCoverage(unittest.TestCase):
    def test_lines_run_in_ranks_count(self):
        library = """\
            def pick(rank):
                if rank == 0:
                    return "zero"
                if rank == 1:
                    return "one"
                return "never"
        """
        source = """
            import library

            class T(MultiProcessTestCase):
                def test_it(self): self.assertNotEqual(library.pick(self.rank), "never")
        """
        with Project(source, {"library.py": library}) as project:
            measure = "python -m coverage run --branch --source=. -m unittest"
            run = project.command(f"{measure} && python -m coverage json")
            self.assertEqual(run.status, 0, run)
            report = json.loads((project.path / "coverage.json").read_text())["files"]["library.py"]
        self.assertEqual((report["missing_lines"], report["missing_branches"]), ([6], [[4, 6]]))

    @needs_others
    def test_pytest_cov_and_testmon_see_code_that_only_ranks_run(self):
        source = """
            import library

            class T(MultiProcessTestCase):
                def test_uses(self): self.assertTrue(library.answer())
                def test_does_not(self): pass
        """
        with Project(source, {"library.py": "def answer():\n    return 1\n"}) as project:
            covered = project.run("pytest", "--cov=library", env=WITH_OTHERS)
            self.assertRegex(covered.output, r"library.py +2 +0 +100%")
            testmon = ["-m", "pytest", "-v", "--testmon"]
            self.assertIn("2 passed", project.command(testmon, WITH_OTHERS).output)
            self.assertNotIn("PASSED", project.command(testmon, WITH_OTHERS).output)
            (project.path / "library.py").write_text("def answer():\n    return None\n")
            again = project.command(testmon, WITH_OTHERS).output
        self.assertEqual(re.findall(r"::(\w+) (PASS|FAIL)", again), [("test_uses_cpu", "FAIL")])


class TestSharing(unittest.TestCase):
    def test_xdist_workers_take_different_gpus(self):
        def visible(**variables):
            with mock.patch.dict(os.environ, variables, clear=True):
                return sharing.visible_devices(KNOWN["cuda"], 2).get("CUDA_VISIBLE_DEVICES")

        with mock.patch("torch.cuda.device_count", return_value=4):
            self.assertIsNone(visible())
            self.assertIsNone(visible(PYTEST_XDIST_WORKER="gw0"))
            self.assertEqual(visible(PYTEST_XDIST_WORKER="gw1"), "2,3,0,1")
            given = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
            self.assertEqual(visible(PYTEST_XDIST_WORKER="gw3", **given), "6,7,4,5")

    @slow_tier
    @needs("xdist")
    def test_many_ranks_in_runs_at_once_share_the_threads_and_no_port(self):
        source = """
            def setUpModule():
                if "RANK" not in os.environ: torch.set_num_threads(16)

            class T(MultiProcessTestCase):
                world_size = 8

                @parametrize("n", range(4))
                def test_it(self, n):
                    dist.barrier()
                    log(torch.get_num_threads())

                @parametrize("n", range(30))
                def test_later(self, n): self.assertEqual(self.rank, 0)
        """
        runners = {"unittest": ["-f"], "xdist": ["--maxfail", "1"]}
        plain, xdist = run_all(source, runners=runners, arguments=runners)
        self.assertEqual((set(plain.log), set(xdist.log)), ({"2"}, {"1"}))
        self.assertIn("Ran 5 tests", plain.output)
        self.assertRegex(xdist.output, r"\d+ failed, \d+ passed")
        self.assertLess(len(xdist.verdicts), 34)
