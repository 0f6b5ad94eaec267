"""A provable deadlock fails in seconds, and a correct test never does."""

import unittest

from test.support import Project, Scenario, linux_only, posix_only, slow_tier


class TestProofs(Scenario):
    env = {"TORCHTESTKIT_TIMEOUT": "60"}
    source = """
        import threading
        from datetime import timedelta

        WAIT = 1.5  # Twice what a proof takes.

        class Base(MultiProcessTestCase):
            def setUp(self): self.x = torch.ones(4)

        class Stuck(Base):
            @world_sizes(4)
            def test_subgroup(self):
                group = dist.new_group([1, 2])
                if self.rank == 1: dist.all_reduce(self.x, group=group)
                if self.rank == 2: dist.broadcast(self.x, 1, group=group)
                if self.rank == 3: time.sleep(1000)

            def test_cycle(self):
                groups = [dist.new_group(), dist.new_group()]
                dist.all_reduce(self.x, group=groups[self.rank])
                dist.all_reduce(self.x, group=groups[1 - self.rank])

            def test_asynchronous(self):
                if self.rank:
                    work = dist.all_reduce(self.x, async_op=True)
                    work.wait()

            def test_uneven_ddp(self):
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
                for _ in range(2 + self.rank):
                    model(self.x).sum().backward()

            def test_new_group(self):
                if self.rank: dist.new_group()

            @world_sizes(3)
            def test_beside_a_skip(self):
                pair = dist.new_group([0, 1])
                if self.rank == 2: self.skipTest("spare")
                if self.rank: dist.barrier(pair)

            @timeout(2)
            def test_unprovable(self):
                dist.recv(self.x, 0) if self.rank else time.sleep(1000)

        class Sound(Base):
            @world_sizes(3)
            def test_subgroup_outlives_a_rank(self):
                group = dist.new_group([1, 2])
                if self.rank:
                    time.sleep(WAIT * (self.rank - 1))
                    dist.all_reduce(self.x, group=group)

            @world_sizes(4)
            def test_other_collectives_in_other_groups(self):
                low, high = dist.new_group([0, 1]), dist.new_group([2, 3])
                time.sleep(WAIT * (self.rank % 2))
                if self.rank < 2: dist.all_reduce(self.x, group=low)
                else: dist.broadcast(self.x, 3, group=high)

            @world_sizes(3)
            def test_crossed_asynchronous_behind_a_slow_sender(self):
                groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
                if self.rank == 2:
                    time.sleep(WAIT)
                    for peer in (0, 1): dist.send(self.x, peer)
                    return
                first = dist.all_reduce(torch.ones(1), group=groups[self.rank], async_op=True)
                dist.recv(self.x, 2)
                dist.all_reduce(torch.ones(1), group=groups[1 - self.rank])
                first.wait()

            def test_crossed_by_a_thread(self):
                groups = [dist.new_group(), dist.new_group()]
                other = lambda: dist.all_reduce(torch.ones(4), group=groups[1 - self.rank])
                timer = threading.Timer(WAIT, other)
                timer.start()
                dist.all_reduce(self.x, group=groups[self.rank])
                timer.join()

            @world_sizes(3)
            def test_finished_rank_destroyed_its_group(self):
                self.addCleanup(dist.destroy_process_group)
                time.sleep(WAIT * (self.rank == 2))
                dist.broadcast(self.x, 0)

            def test_late_to_a_new_group(self):
                time.sleep(WAIT * self.rank)
                dist.barrier(dist.new_group())

            def test_expects_a_timeout(self):
                group = dist.new_group(timeout=timedelta(seconds=WAIT + 1))
                if self.rank:
                    with self.assertRaises(RuntimeError):
                        dist.all_reduce(self.x, group=group)

            def test_a_daemon_sends_after_its_test(self):
                if self.rank: dist.recv(self.x, 0)
                else:
                    timer = threading.Timer(WAIT, dist.send, [self.x, 1])
                    timer.daemon = True
                    timer.start()

            def test_finished_rank_had_issued_it(self):
                if self.rank: time.sleep(WAIT)
                self.work = dist.all_reduce(self.x, async_op=True)
                if self.rank: self.work.wait()

        class Skipping(Base):
            def test_peer_fails_later(self):
                dist.all_reduce(self.x)
                if self.rank: self.skipTest("why")
                time.sleep(WAIT)
                self.fail("planted")

            def test_peer_makes_a_group(self):
                if self.rank: self.skipTest("why")
                dist.new_group()

            def test_barrier_in_cleanup(self):
                self.addCleanup(dist.barrier)
                if self.rank: self.skipTest("why")
                dist.all_reduce(self.x)

            def test_peer_wraps_the_error(self):
                if self.rank: self.skipTest("why")
                time.sleep(WAIT)
                try: dist.barrier()
                except RuntimeError as error: raise ValueError("step failed") from error

            def test_peer_waits_to_receive(self):
                if self.rank: self.skipTest("why")
                dist.recv(self.x, 1)
    """

    def stuck(self, name, *texts):
        self.check(f"StuckCPU.test_{name}", "failure", "Deadlock: ", *texts, absent=["timeout of"])

    def test_in_a_subgroup_while_others_run(self):
        self.stuck(
            "subgroup_cpu_ws4", "disagree about collective 1", "[4] float32 SUM among ranks 1-2"
        )

    def test_across_groups(self):
        self.stuck("cycle_cpu", "wait for each other", "group=groups[self.rank]")

    def test_behind_a_finished_rank(self):
        self.stuck("asynchronous_cpu", "rank 0 finished", "work.wait()")
        self.stuck("new_group_cpu", "rank 0 finished", "rank 1  new_group")
        self.stuck("uneven_ddp_cpu", "rank 0 finished", "model(self.x).sum().backward()")

    def test_what_cannot_be_proved_waits_for_the_timeout(self):
        self.check(
            "StuckCPU.test_unprovable_cpu", "failure", "timeout of 2 s", "waiting in recv [4]"
        )

    def test_slow_or_unusual_tests_pass(self):
        for run in self.runs:
            verdicts = [v for name, v in run.verdicts.items() if name.startswith("SoundCPU.")]
            self.assertEqual(verdicts, ["pass"] * 9, run)

    def test_skips(self):
        self.check("SkippingCPU.test_peer_fails_later_cpu", "failure", "planted")
        for name in ("waits_to_receive", "makes_a_group", "wraps_the_error"):
            self.check(f"SkippingCPU.test_peer_{name}_cpu", "skip", "why")
        self.check("SkippingCPU.test_barrier_in_cleanup_cpu", "skip", "why")
        self.stuck("beside_a_skip_cpu_ws3", "dist.barrier(pair)")


@slow_tier
@posix_only
class TestWaitsForOtherThings(unittest.TestCase):
    @linux_only
    def test_a_native_wait_for_a_process_is_not_for_a_receive(self):
        source = """
            import functools, types

            class T(MultiProcessTestCase):
                def test_it(self):
                    if self.rank:
                        dist.barrier()
                        dist.send(torch.ones(1), 0)
                        return
                    work = dist.irecv(torch.ones(1), 1)
                    job = types.SimpleNamespace(wait=functools.partial(os.system, "sleep 4"))
                    job.wait()
                    dist.barrier()
                    work.wait()
        """
        with Project(source) as project:
            run = project.run("unittest")
        self.assertEqual(list(run.verdicts.values()), ["pass"], run)

    def test_a_rank_that_writes_a_checkpoint_is_not_waiting_for_its_receive(self):
        source = """
            import subprocess
            from torch.distributed.checkpoint import FileSystemWriter

            class T(MultiProcessTestCase):
                def test_it(self):
                    if self.rank:
                        dist.barrier()
                        dist.send(torch.ones(1), 0)
                        return
                    work, files = dist.irecv(torch.ones(1), 1), FileSystemWriter(self.shared_dir).fs
                    # Opening a named pipe blocks, as a slow disk does, until it has a reader.
                    os.mkfifo(slow := self.shared_dir / "slow")
                    with subprocess.Popen(["sh", "-c", 'sleep 4; cat "$0"', slow]):
                        with files.create_stream(slow, "wb"): pass
                    dist.barrier()
                    work.wait()
        """
        with Project(source) as project:
            run = project.run("unittest")
        self.assertEqual(list(run.verdicts.values()), ["pass"], run)
