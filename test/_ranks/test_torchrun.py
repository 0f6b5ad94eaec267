"""Two torchrun nodes on this machine, with two workers and one."""

import socket
import unittest
from concurrent.futures import ThreadPoolExecutor

from test.support import (
    DEADLINE,
    Project,
    Run,
    Scenario,
    is_alive,
    posix_only,
    read_unittest,
    slow_tier,
)

SOURCE = """
    WORKER = os.environ.get("RANK")

    class Recording:
        def run(self, result=None):
            before = len(result.failures), len(result.errors), len(result.skipped)
            super().run(result)
            after = len(result.failures), len(result.errors), len(result.skipped)
            if hasattr(result, "stream"):
                log("verdict", self.id(), *(b > a for a, b in zip(before, after)))

    class Local(Recording, TestCase):
        def test_fails_on_one_worker(self): self.assertNotEqual(WORKER, "2")

        @skip("not on this node", when=lambda variant: WORKER == "2")
        def test_skips_on_one_worker(self): log("never")

    class Broken(TestCase):
        @classmethod
        def setUpClass(cls):
            if WORKER == "2": raise OSError("no fixture here")

        def test_it(self): log("never")

    class T(Recording, MultiProcessTestCase):
        world_size = 3

        def setUp(self): log("pid", os.getpid())

        def test_assertion(self):
            self.assertNotEqual(self.rank, 2)
            dist.barrier()

        def test_crash(self):
            if self.rank == 2: os.kill(os.getpid(), signal.SIGKILL)
            dist.barrier()

        def test_deadlock(self):
            if self.rank: dist.barrier()

        @timeout(2)
        def test_hang(self):
            if self.rank == 2: time.sleep(1000)
            dist.barrier()

        def test_lost_server(self):
            if self.rank == 2: os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(1000)

        @world_sizes(2, 3, 4)
        def test_sum(self):
            x = torch.ones(())
            dist.all_reduce(x)
            self.assertEqual(x, self.world_size)
            self.assertEqual(int(os.environ["LOCAL_RANK"]), self.rank % 2)

    class Unshared(unittest.TestCase):
        def test_it(self): self.assertNotEqual(WORKER, "1", "only worker 1 knows")
"""


def run_nodes(project, sizes, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]  # torchrun's static rendezvous must be told a port.
    common = ["-m", "torch.distributed.run", f"--nnodes={len(sizes)}"]
    common += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [
        project.start([*common, f"--node-rank={n}", f"--nproc-per-node={size}", *arguments])
        for n, size in enumerate(sizes)
    ]
    try:
        with ThreadPoolExecutor() as pool:
            outputs = list(pool.map(lambda node: node.communicate(timeout=DEADLINE)[0], nodes))
    finally:
        for node in nodes:
            node.terminate()
    log = project.log.read_text().splitlines()
    return [Run("unittest", n.returncode, out, log) for n, out in zip(nodes, outputs, strict=True)]


@slow_tier
@posix_only
class TestTwoNodes(Scenario):
    @classmethod
    def setUpClass(cls):
        with Project(SOURCE) as project:
            cls.first, cls.second = run_nodes(project, [2, 1], "-m", "unittest", "-v", "-b")
        read_unittest(cls.first)
        cls.runs = [cls.first]

    def test_rank_0_reports_what_happened_on_the_other_node(self):
        self.check("TCPU.test_assertion_cpu", "failure", "rank 2: 2 == 2", absent=["by peer"])
        self.check("TCPU.test_crash_cpu", "error", "rank 2 was killed", absent=["by peer"])
        self.check("TCPU.test_deadlock_cpu", "failure", "Deadlock: rank 0 finished")
        self.check("TCPU.test_hang_cpu", "failure", "rank 2: still running", "in test_hang")
        self.check("TCPU.test_lost_server_cpu", "error", "ended during the test")

    def test_later_tests_pass_or_skip_visibly(self):
        self.check_all("TCPU.test_sum_cpu_ws", {"2": "pass", "3": "pass", "4": "skip"})
        self.check("TCPU.test_sum_cpu_ws4", "skip", "this torchrun job has 3")

    def test_tests_without_ranks_are_agreed_too(self):
        self.check("Local.test_fails_on_one_worker", "failure", "worker 2")
        self.check("Local.test_skips_on_one_worker", "skip")
        self.check_log("never", [])
        self.assertIn("worker 2: OSError('no fixture here')", self.first.output)

    def test_all_workers_agree(self):
        verdicts = [line for line in self.first.log if line.startswith("verdict")]
        self.assertEqual((len(verdicts), len(set(verdicts))), (30, 10), verdicts)
        self.assertTrue(self.first.status and self.second.status)

    def test_there_is_one_summary_and_nothing_is_lost(self):
        self.assertEqual((self.first.output + self.second.output).count("\nRan 11 tests"), 1)
        self.assertIn("only worker 1 knows", self.first.output)

    def test_no_rank_is_left(self):
        pids = [line.split()[1] for line in self.first.log if line.startswith("pid")]
        self.assertTrue(pids and not any(map(is_alive, pids)))


class TestWorkersThatDiffer(unittest.TestCase):
    def test_it_is_an_error_and_no_hang(self):
        source = """
            class T(MultiProcessTestCase):
                @parametrize("n", [os.environ["RANK"], "same"])
                def test_it(self, n): pass
        """
        with Project(source) as project:
            (run,) = run_nodes(project, [2], "-m", "unittest")
        self.assertIn("must run the same tests in the same order", run.output)
        self.assertIn("FAILED (errors=2)", run.output)
