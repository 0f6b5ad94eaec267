"""What a rank finds when its test begins, and how it gets started."""

import os
import unittest

from test.support import PRELUDE, Project, Scenario, by_tier, linux_only, slow_tier


@linux_only
class TestInARank(Scenario):
    runners = by_tier("pytest", "unittest")
    env = {"TORCHTESTKIT_MAX_WORLD_SIZE": "4"}
    source = """
        import warnings
        PARENT = os.environ.setdefault("SAMPLE_PARENT", str(os.getpid()))

        def where(): return "parent" if str(os.getpid()) == PARENT else "rank"

        def setUpModule():
            log("module", where())

        class T(MultiProcessTestCase):
            world_size = 3

            @classmethod
            def setUpClass(cls): log("class", where(), cls.rank, cls.world_size, cls.device)

            @world_sizes(1, 2)
            def test_sizes(self): self.assertEqual(dist.get_world_size(), self.world_size)

            def test_group(self):
                self.assertEqual({dist.get_backend(), self.backend}, {"gloo"})
                self.assertEqual((dist.get_rank(), self.variant.world_size), (self.rank, 3))

        class U(MultiProcessTestCase):
            def test_shared_dir(self):
                (self.shared_dir / str(self.rank)).touch()
                dist.barrier()
                self.assertEqual(sorted(os.listdir(self.shared_dir)), ["0", "1"])
                self.assertEqual(self.shared_dir.parent.stat().st_mode & 0o077, 0)
                log("folder", self.shared_dir)

            def test_make_tensor(self):
                own = self.make_tensor(2 + self.rank, per_rank=True)[:2]
                drawn = [torch.empty(2, 2), torch.empty(2, 2)]
                dist.all_gather(drawn, torch.stack([own, self.make_tensor(2)]))
                self.assertNotEqual(drawn[0][0], drawn[1][0])
                self.assertEqual(drawn[0][1], drawn[1][1])

            def test_dtensor(self):
                from torch.distributed.tensor import DTensor, Shard, init_device_mesh

                mesh = init_device_mesh("cpu", (2,))
                sharded = DTensor.from_local(torch.tensor([1.0 * self.rank]), mesh, [Shard(0)])
                self.assertEqual(sharded, torch.tensor([0.0, 1.0]))
                self.assertNotEqual(sharded, sharded * 2)
                self.assertEqualAcrossRanks({"w": sharded})

            def test_output(self):
                print("x" * 2_000_000)
                print("said é", file=sys.stderr, end="")
                self.assertEqual(self.rank, 0)

        class OwnGroup(MultiProcessTestCase):
            auto_init = False

            def test_it(self):
                self.assertFalse(dist.is_initialized())
                for _ in range(3):
                    dist.init_process_group(self.backend, self.init_method)
                    dist.barrier()
                    dist.destroy_process_group()

            def test_reference_first(self):
                if self.rank == 0:
                    dist.init_process_group("gloo", "tcp://127.0.0.1:0", rank=0, world_size=1)
                    dist.destroy_process_group()
                dist.init_process_group("gloo")

            def test_variables(self):
                found = [int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
                self.assertEqual(found, [self.rank, self.rank, 2])
                address = "tcp://{MASTER_ADDR}:{MASTER_PORT}".format(**os.environ)
                dist.init_process_group("gloo", address, rank=self.rank, world_size=2)
                dist.barrier()

        class Across(MultiProcessTestCase):
            world_size = 3

            def test_equal(self):
                self.assertEqualAcrossRanks({"w": self.make_tensor(3), "step": 1})
                pair = dist.new_group([0, 2])
                if self.rank != 1:
                    self.assertEqualAcrossRanks(torch.tensor(self.rank / 10), group=pair, atol=0.3)

            def test_differs(self):
                self.assertEqualAcrossRanks({"w": torch.zeros(1 + (self.rank == 2))})

            @parametrize("part", ["eval", "parameters"])
            def test_model(self, part):
                self.assertEqualAcrossRanks(getattr(torch.nn.Linear(1, 1), part)())

            def test_bare_assert(self): assert [self.rank] != [2]

            def test_warns(self): warnings.warn("seen by the runner")

            def test_listens_on_loopback_alone(self):
                own = {os.readlink(entry.path) for pid in (os.getpid(), PARENT)
                       for entry in os.scandir(f"/proc/{pid}/fd") if os.path.exists(entry.path)}
                tables = filter(os.path.exists, ["/proc/net/tcp", "/proc/net/tcp6"])
                rows = [line.split() for table in tables for line in open(table)]
                bound = {r[1][:-5] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in own}
                self.assertEqual(bound, {"0100007F"})

            @world_sizes(5)
            def test_too_many(self): pass

        class Travels(MultiProcessTestCase):
            def run(self, result=None):
                if where() == "rank":
                    return super().run(result)
                n = self.variant.params["n"]
                with mock.patch.dict(os.environ, N=n), warnings.catch_warnings():
                    warnings.filterwarnings("error" if n == "2" else "ignore", "careful")
                    return super().run(result)

            @parametrize("n", ["1", "2"])
            def test_it(self, n):
                self.assertEqual(os.environ["N"], n)
                warnings.warn("careful")

        def make():
            class Hidden(MultiProcessTestCase):
                def test_it(self): pass
            return Hidden

        Made = make()

        class Unreachable(unittest.TestCase):
            def test_it(self): make()("test_it_cpu").debug()

        class Unstable(MultiProcessTestCase):
            @parametrize("n", [where()])
            def test_it(self, n): pass
    """

    def test_the_group_is_ready(self):
        self.check_all("TCPU.test_", ["sizes_cpu_ws1", "sizes_cpu_ws2", "group_cpu"])
        self.check_all("OwnGroupCPU.test_", ["it_cpu", "variables_cpu", "reference_first_cpu"])
        self.check("AcrossCPU.test_listens_on_loopback_alone_cpu", "pass")

    def test_equal_across_ranks(self):
        self.check("AcrossCPU.test_equal_cpu", "pass")
        texts = "ranks 0-2: rank 2 (actual) differs from rank 0", "in ['w']: shapes differ"
        self.check("AcrossCPU.test_differs_cpu", "failure", *texts)
        for part in ("eval", "parameters"):
            self.check(f"AcrossCPU.test_model_part_{part}_cpu", "error", "Pass model.state_dict()")

    def test_the_limit_on_ranks_is_a_visible_skip(self):
        self.check("AcrossCPU.test_too_many_cpu_ws5", "skip", "TORCHTESTKIT_MAX_WORLD_SIZE is 4")

    def test_pytest_explains_a_bare_assert(self):
        self.check("AcrossCPU.test_bare_assert_cpu", "failure")
        self.assertIn(
            "rank 2: assert [2] != [2]",
            self.under("pytest").texts["AcrossCPU.test_bare_assert_cpu"],
        )

    def test_warnings_reach_the_runner(self):
        summary = self.under("pytest").output.partition("warnings summary")[2]
        self.assertEqual(summary.count("UserWarning: seen by the runner"), 1, self.under("pytest"))

    def test_class_fixtures_run_in_every_rank_and_not_in_the_parent(self):
        self.check_log("class", [f"rank {r} {n} cpu" for n in (1, 2, 3) for r in range(n)])
        for run in self.runs:
            self.assertEqual(run.log.count("module parent"), 1)
            self.assertIn("module rank", run.log)

    def test_helpers(self):
        for name in ("shared_dir", "make_tensor", "dtensor"):
            self.check(f"UCPU.test_{name}_cpu", "pass")

    def test_private_files_are_removed(self):
        for run in self.runs:
            (folder,) = {line[7:] for line in run.log if line.startswith("folder ")}
            self.assertFalse(os.path.exists(os.path.dirname(folder)))

    def test_output_is_labelled_and_captured(self):
        self.check("UCPU.test_output_cpu", "failure")
        for run in self.runs:
            heading = "Stderr:\n" if run.runner == "unittest" else "Captured stderr"
            self.assertIn("[rank 1] said é\n", run.output.partition(heading)[2])

    def test_the_environment_and_warning_filters_travel_with_each_test(self):
        self.check("TravelsCPU.test_it_n_1_cpu", "pass")
        self.check("TravelsCPU.test_it_n_2_cpu", "error", "UserWarning: ranks 0-1: careful")

    def test_what_ranks_can_import(self):
        for run in self.runs:
            made = [v for name, v in run.verdicts.items() if name.startswith(("Made", "Hidden"))]
            self.assertEqual(made, ["pass"], run)
        self.check("Unreachable.test_it", "error", "ranks cannot import this class")
        self.check("UnstableCPU.test_it_n_parent_cpu", "error", "the same on every import")


SMALL = """
class T(MultiProcessTestCase):
    def test_1(self):
        x = torch.ones(400, 400)
        dist.all_reduce(x @ x)

    def test_2(self): self.assertEqual(self.rank, 0)
"""
VERDICTS = {"TCPU.test_1_cpu": "pass", "TCPU.test_2_cpu": "failure"}
AUTO = {"TORCHTESTKIT_START_METHOD": "auto"}
NOTICE = "starts ranks as fresh interpreters"


@slow_tier  # The fast tier falls back for an open file.
class TestModuleThatStartsAThread(Scenario):
    runners = by_tier("pytest", "unittest")
    source = "import threading\n"
    source += "threading.Thread(target=time.sleep, args=[1000], daemon=True).start()" + SMALL
    arguments = {"unittest": ("-k", "TCPU")}
    env = AUTO

    def test_it_falls_back(self):
        self.check_all("", VERDICTS)
        self.assertEqual(self.under("pytest").output.count(NOTICE), 1, self.under("pytest"))
        self.assertIn("test_sample.py starts threads", self.under("pytest").output)


class TestStarting(unittest.TestCase):
    @slow_tier
    def test_a_large_operator_at_import(self):
        for threads in ("", "torch.set_num_threads(4); "):
            with Project(f"{threads}torch.ones(900, 900) @ torch.ones(900, 900){SMALL}") as project:
                run = project.command(["-m", "unittest", "-k", "test_1"], AUTO)
            self.assertEqual((run.status, NOTICE in run.output), (0, bool(threads)), run)

    @slow_tier
    def test_a_file_that_is_open_at_import_is_not_shared(self):
        source = """
            file = open(__file__, "rb", buffering=0)

            class T(MultiProcessTestCase):
                def test_it(self): self.assertEqual(file.read(6), b"import")
        """
        with Project(source) as project:
            run = project.command(["-m", "unittest"], AUTO)
        self.assertEqual((run.status, "test_sample.py open" in run.output), (0, True), run)

    @slow_tier
    def test_torchs_variables_take_effect_whatever_ran_before(self):
        source = """
            class A(MultiProcessTestCase):
                def test_it(self):
                    from torch._dynamo import config
                    log(config.verbose)

            class B(unittest.TestCase):
                def test_sets(self): os.environ["TORCHDYNAMO_VERBOSE"] = "1"

            class A2(A): pass
            class C(A): pass
        """
        with Project(source) as project:
            self.assertEqual(project.run("unittest").log, ["False"] * 4 + ["True"] * 2)

    def test_demanding_a_fork_that_is_unsafe(self):
        with Project("torch.cuda.is_initialized = lambda: True" + SMALL) as project:
            run = project.run("unittest", "-k", "test_1", env={"TORCHTESTKIT_START_METHOD": "fork"})
        self.assertIn("test_sample.py initialises cuda. Use auto or spawn", run.output)

    @slow_tier
    def test_a_package_that_makes_a_folder_at_import(self):
        module = f"{PRELUDE}from . import FOLDER\nlog(FOLDER.name){SMALL}"
        files = {"pkg/__init__.py": "import tempfile\nFOLDER = tempfile.TemporaryDirectory()"}
        with Project(files=files | {"pkg/test_x.py": module}) as project:
            run = project.run("pytest")
        self.assertEqual(run.verdicts, VERDICTS, run)
        self.assertEqual([os.path.exists(folder) for folder in run.log], [False, False])

    @slow_tier
    def test_a_script(self):
        with Project(f"{SMALL}\nif __name__ == '__main__':\n    unittest.main()") as project:
            for method in ("fork", "spawn"):
                run = project.command(["test_sample.py"], {"TORCHTESTKIT_START_METHOD": method})
                self.assertRegex(run.output, r"(?s)rank 1: 1 != 0.*Ran 2 tests.*\(failures=1\)")

    @slow_tier
    def test_a_script_that_runs_its_tests_at_import(self):
        with Project(f"{SMALL}\nunittest.main()") as project:
            run = project.command(["test_sample.py", "-k", "test_1"])
        self.assertEqual(run.status, 1, run)
        self.assertIn('if __name__ == "__main__"', run.output)

    @slow_tier
    def test_two_files_of_one_name_that_are_not_on_the_path(self):
        files = {
            f"{name}/test_x.py": f"{PRELUDE}class {name}(MultiProcessTestCase):\n"
            f"    def test_it(self): log('{name}')"
            for name in ("A", "B")
        }
        with Project(files=files) as project:
            run = project.run("pytest", "--import-mode=importlib")
        self.assertEqual((run.status, run.log), (0, ["A", "A", "B", "B"]), run)
