"""PyTorch's distributed idioms, on the kit's ranks."""

from test.support import Scenario, posix_only, slow_tier

SOURCE = """
    import os, signal, sys, unittest
    import torch
    import torch.distributed as dist
    from torchtestkit.compat.common_device_type import instantiate_device_type_tests
    from torchtestkit.compat.common_distributed import *
    from torchtestkit.compat.common_fsdp import FSDPTest
    from torchtestkit.compat.common_utils import *
    from torchtestkit.compat.distributed._tensor.common_dtensor import DTensorTestBase, with_comms
    from torchtestkit.compat.distributed.checkpoint_utils import with_temp_dir
    from torchtestkit.compat.distributed.fake_pg import FakeStore

    def log(*words):
        with open(os.environ["SAMPLE_LOG"], "a") as file:
            file.write(" ".join(map(str, words)) + "\\n")

    def total():
        dist.all_reduce(x := torch.ones(1))
        return x

    class Two(MultiProcessTestCase):
        @property
        def world_size(self): return 2

        @property
        def device(self): return f"mine {self.rank}"

        def setUp(self):
            super().setUp()
            self._spawn_processes()

        def join(self):
            store = dist.FileStore(self.file_name, self.world_size)
            dist.init_process_group("gloo", store=store, rank=self.rank, world_size=self.world_size)

    class Order(Two):
        @classmethod
        def setUpClass(cls): log("order", "setUpClass")

        def setUp(self):
            os.environ["FROM_SET_UP"] = "seen"
            super().setUp()
            log("order", "setUp", self.rank)

        def tearDown(self):
            os.remove(self.file_name)
            log("order", "tearDown", self.rank)

        def test_it(self): log("order", self.device, os.environ["FROM_SET_UP"])

    @instantiate_parametrized_tests
    class Ranks(Two):
        @requires_gloo()
        @parametrize("n", [2, 3])
        def test_sum(self, n):
            self.join()
            self.assertEqual(total(), n)

        def test_crash(self):
            if self.rank == 1: os.kill(os.getpid(), signal.SIGKILL)

        def test_exit(self):
            if self.rank == 1: sys.exit(3)

        def test_exit_to_skip(self): sys.exit(TEST_SKIPS["small_worldsize"].exit_code)

        def test_skip_and_fail(self):
            if self.rank == 0: sys.exit(TEST_SKIPS["generic"].exit_code)
            self.fail("mine")

        @unittest.expectedFailure
        def test_expected(self): self.assertEqual(self.rank, 5)

        @skip_if_lt_x_gpu(99)
        def test_gpus(self): pass

    class Forgot(MultiProcessTestCase):
        def test_it(self): pass

        @unittest.expectedFailure
        def test_expected(self): self.fail()

    class OwnRun(Two):
        @classmethod
        def _run(cls, rank, test_name, file_name, pipe, **kwargs):
            self = cls(test_name)
            self.rank, self.file_name, self.mine = rank, file_name, "set"
            if test_name == "test_early": sys.exit(TEST_SKIPS["no_cuda"].exit_code)
            if test_name == "test_never": sys.exit(0)
            self.join()
            self.run_test(test_name, pipe)
            log("after", test_name)
            assert test_name != "test_late", "too late"
            dist.barrier()
            dist.destroy_process_group()
            sys.exit(0)

        def test_it(self): self.assertEqual((self.mine, total()), ("set", 2))
        def test_fails(self): self.fail("mine")
        def test_early(self): pass
        def test_never(self): pass
        def test_late(self): pass

    class Tensors(DTensorTestBase):
        world_size = 2

        @with_comms
        @with_temp_dir
        def test_shards(self):
            from torch.distributed.tensor import Shard, distribute_tensor

            x = distribute_tensor(torch.arange(4.0), self.build_device_mesh(), [Shard(0)])
            self.assertEqual([x + x], [x * 2])
            self.assertNotEqual(x, x + 1)
            open(f"{self.temp_dir}/{self.rank}", "w").close()
            dist.barrier()
            self.assertEqual(sorted(os.listdir(self.temp_dir)), ["0", "1"])

        @with_comms(backend="nccl")
        def test_nccl(self): pass

        @with_comms()
        def test_subtests(self):
            self.run_subtests({"a": [1, 2], "b": [3, 4]}, lambda a, b: self.assertLess(a * b, 5))

    class Generic(DTensorTestBase):
        world_size = 2

        @with_comms
        def test_it(self, device): self.assertEqual((device, total()), ("cpu", 2))

    instantiate_device_type_tests(Generic, globals())

    class Continuous(MultiProcContinuousTest):
        world_size = 3

        @classmethod
        def backend_str(cls): return "gloo"

        def test_a(self): self.fail("first")
        def test_b(self): self.assertEqual((total(), self.pg.rank()), (3, self.rank))

    class Sharded(FSDPTest):
        world_size = 2

        def test_it(self): pass

    class ShardedOnCpu(FSDPTest):
        world_size = 2

        @classmethod
        def _run(cls, *args):
            from torchtestkit.compat import common_fsdp

            common_fsdp.gpus = lambda: ("cpu", 2)
            super()._run(*args)

        def test_it(self): self.assertEqual((total(), self.process_group.size()), (2, 2))

    class Fake(TestCase):
        def test_it(self):
            dist.init_process_group("fake", store=FakeStore(), rank=3, world_size=64)
            self.assertEqual((dist.get_rank(), total()), (3, 1))
"""


@posix_only
class TestIdioms(Scenario):
    files = {"test_sample.py": SOURCE}
    env = {"CUDA_VISIBLE_DEVICES": ""}

    def test_fixtures_run_in_the_parent_alone(self):
        self.check("Order.test_it", "pass")
        lines = ["setUpClass", "setUp -1", "mine 0 seen", "mine 1 seen", "tearDown -1"]
        self.check_log("order", lines)

    def test_the_users_own_group(self):
        self.check("Ranks.test_sum_n_2", "pass")
        self.check("Ranks.test_sum_n_3", "failure", "ranks 0-1", "self.assertEqual(total(), n)")
        self.check("Ranks.test_expected", "xfail")

    def test_any_rank_that_dies_fails_the_test(self):
        self.check("Ranks.test_crash", "error", "rank 1", "SIGKILL")
        self.check("Ranks.test_exit", "error", "rank 1")

    def test_skips(self):
        self.check("Ranks.test_exit_to_skip", "skip", "needs more ranks")
        self.check("Ranks.test_skip_and_fail", "failure", "mine")
        self.check("Ranks.test_gpus", "skip", "needs 99 or more GPUs")

    def test_ranks_that_were_never_started(self):
        self.check("Forgot.test_it", "error", "self._spawn_processes() in setUp")
        self.check("Forgot.test_expected", "error", "self._spawn_processes() in setUp")

    def test_an_overridden_run(self):
        self.check("OwnRun.test_it", "pass")
        self.check("OwnRun.test_fails", "failure", "mine")
        self.check("OwnRun.test_early", "skip", "needs CUDA")
        self.check("OwnRun.test_never", "error", "without calling self.run_test")
        self.check("OwnRun.test_late", "failure", "too late")
        self.check_log("after", ["test_it", "test_late"] * 2)

    def test_dtensor(self):
        self.check("Tensors.test_shards", "pass")
        self.check("Tensors.test_nccl", "skip", "needs 2 GPUs")
        self.check("Tensors.test_subtests", "failure", "{'a': 2, 'b': 3}", absent=["'b': 4}."])
        self.check_all("Generic", ["CPU.test_it_cpu"])

    def test_a_failure_does_not_skip_the_rest_of_a_continuous_class(self):
        self.check_all("Continuous.", {"test_a": "failure", "test_b": "pass"})

    def test_fsdp(self):
        self.check("Sharded.test_it", "skip", "needs 2 or more GPUs")
        self.check("ShardedOnCpu.test_it", "pass")

    def test_the_fake_backend(self):
        self.check("Fake.test_it", "pass")


@slow_tier
@posix_only
class TestCompiled(Scenario):
    runners = ["unittest"]
    arguments = {"unittest": ["test_sample.Ranks.test_sum", "test_sample.OwnRun.test_compiles"]}
    env = {"TORCHTESTKIT_COMPILE": "only", "TORCHTESTKIT_COMPILE_BACKEND": "eager"}
    files = {
        "test_sample.py": SOURCE.replace("[2, 3]", "[2]").replace(
            "def test_late(self): pass",
            "def test_compiles(self): self.assertEqual(total().sin() * 0, 0)",
        )
    }

    def test_ranks_compile_their_bodies(self):
        self.check_all("", ["Ranks.test_sum_n_2_compiled", "OwnRun.test_compiles_compiled"])
