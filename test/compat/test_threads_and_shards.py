"""Ranks that are threads never hang or pass by accident, and the sharded tensors' class works."""

from test.support import Scenario


class TestInARun(Scenario):
    runners = ("unittest",)
    source = """
        from torch.distributed._shard import sharded_tensor, sharding_spec
        from torchtestkit.compat import common_distributed
        from torchtestkit.compat.distributed._shard import sharded_tensor as shards

        class Forgot(common_distributed.MultiThreadedTestCase):
            def test_it(self): pass

        class Threads(common_distributed.MultiThreadedTestCase):
            world_size = 2
            def setUp(self):
                super().setUp()
                self._spawn_threads()
            def test_absent(self):
                if self.rank: dist.barrier()
            def test_disagree(self):
                dist.all_reduce(torch.ones(1)) if self.rank else dist.barrier()
            def test_skip(self):
                self.skipTest("no") if self.rank else dist.barrier()
            def test_skip_and_failure(self):
                self.skipTest("no") if self.rank else self.fail("mine")
            def test_subtest(self):
                with self.subTest(): self.assertEqual(self.rank, 0)
            def test_subgroup(self):
                group = dist.new_group([1])
                if self.rank: dist.all_reduce(torch.ones(1), group=group)
                log("subgroup", dist.get_rank(group))

        class Sizes(TestCase):
            @common_distributed.spawn_threads_and_init_comms(world_size=0)
            def test_no_ranks(self): self.fail()
            @common_distributed.spawn_threads_and_init_comms(world_size=3)
            def test_caught(self):
                try:
                    if dist.get_rank(): dist.all_reduce(torch.ones(1))
                except RuntimeError: pass

        class Z(TestCase):
            def test_no_group_is_left(self): self.assertFalse(dist.is_initialized())

        class Shards(shards.ShardedTensorTestBase):
            world_size = 2
            @mock.patch.object(sharded_tensor.ShardedTensor, "remote_shards", lambda _: {})  # RPC
            def compare(self, make):
                spec = sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"])
                self.assert_sharded_tensor_equal(sharded_tensor.ones(spec, 4), make(spec, 4))
            @shards.with_comms(init_rpc=False, backend="gloo")
            def test_equal(self): self.compare(sharded_tensor.ones)
            @shards.with_comms(init_rpc=False, backend="gloo")
            def test_unequal(self): self.compare(sharded_tensor.zeros)
            @shards.with_comms
            def test_on_gpus(self): pass
    """

    def test_threads(self):
        self.check("Forgot.test_it", "error", "no ranks were started")
        self.check("Threads.test_absent", "error", "ranks [0] of the group never call barrier")
        self.check("Threads.test_disagree", "error", "disagree")
        self.check("Threads.test_skip", "skip")
        self.check("Threads.test_skip_and_failure", "error", "mine")
        self.check("Threads.test_subtest", "error", "Rank 1")
        self.check("Sizes.test_no_ranks", "error", "world_size got 0")
        self.check("Sizes.test_caught", "error", "never finished")
        self.check_log("subgroup", ["-1", "0"])
        self.check("Z.test_no_group_is_left", "pass")

    def test_sharded_tensors(self):
        self.check("Shards.test_equal", "pass")
        self.check("Shards.test_unequal", "failure", "local shards")
        self.check("Shards.test_on_gpus", "skip", "needs 2 GPUs")
