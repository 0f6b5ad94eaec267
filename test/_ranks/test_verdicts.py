"""Every rank's verdict counts, with the fork server and with fresh interpreters."""

import sys

from test.support import Scenario, by_tier, is_alive, posix_only, slow_tier

FAULTS = """
    import ctypes, subprocess, threading, warnings
    try: import pytest
    except ImportError: pytest = None

    class Unpicklable(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")
            self.lock = threading.Lock()

    class T(MultiProcessTestCase):
        def setUp(self):
            log("pid", os.getpid())
            self.culprit = self.rank == 1

        def test_assertion(self):
            self.assertFalse(self.culprit, "planted")
            dist.barrier()

        def test_error(self):
            if self.culprit:
                try: {}["key"]
                except KeyError as error: raise Unpicklable("this", "that") from error
            dist.barrier()

        @world_sizes(4)
        def test_alike(self):
            dist.barrier()
            self.assertEqual(self.rank > 0, False)

        def test_killed_at_the_end(self):
            dist.barrier()
            if self.culprit: os.kill(os.getpid(), signal.SIGKILL)

        def test_segfault(self):
            dist.barrier()
            if self.culprit: ctypes.string_at(0)

        @(pytest.mark.xfail if pytest else lambda test: test)
        @xfail("no excuse")
        def test_killed(self):
            if self.culprit: os.kill(os.getpid(), signal.SIGKILL)
            dist.barrier()

        @unittest.expectedFailure
        def test_sys_exit(self):
            if self.culprit: sys.exit(0)

        def test_os_exit(self):
            if self.culprit: os._exit(0)

        def test_unclean_exit(self):
            if self.culprit: os._exit = lambda status, real=os._exit: real(3)

        @timeout(1)
        def test_hangs(self):
            if self.culprit: time.sleep(1000)

        def test_peer_is_not_in_a_collective(self):
            self.assertFalse(self.culprit)
            time.sleep(1000)

        def test_barrier_in_cleanup(self):
            self.addCleanup(dist.barrier)
            self.assertFalse(self.culprit)
            dist.all_reduce(torch.ones(1))

        def test_cleanup(self):
            if self.culprit: self.addCleanup(lambda: 1 / 0)

        def test_fails_beside_a_skip(self):
            if not self.culprit: self.skipTest("why")
            time.sleep(0.3)
            self.fail("planted")

        def test_skips(self): (pytest.skip if pytest else self.skipTest)("why")

        def test_skips_while_peer_waits(self):
            if self.culprit: self.skipTest("why")
            dist.barrier()

        def test_subtests(self):
            for n in range(3):
                with self.subTest(n=n): self.assertFalse(self.culprit and n, f"number {n}")

        @unittest.expectedFailure
        def test_expected(self):
            self.assertFalse(self.culprit)
            dist.barrier()

        @xfail("known", raises=KeyError)
        def test_half_expected(self):
            dist.barrier()
            raise KeyError if self.culprit else ValueError("unforeseen")

        @xfail("known", raises=KeyError)
        def test_fails_long_after_the_expected(self):
            if not self.culprit: raise KeyError
            time.sleep(3.5)
            self.fail("unforeseen")

        def test_mismatch(self):
            x = torch.ones(4)
            if self.culprit: dist.broadcast(x, 0)
            else: dist.all_reduce(x)

        def test_returns_early(self):
            if self.culprit: return
            dist.barrier()

        def test_prints(self):
            for _ in range(100): print("x" * 100_000)

        @xfail("fixed by now")
        def test_stale(self): pass

        def test_leaves_things(self):
            torch.set_default_dtype(torch.float64)
            threading.Thread(target=time.sleep, args=[1000]).start()
            log("pid", subprocess.Popen(["sleep", "1000"]).pid)
            log("pid", subprocess.Popen(["sleep", "1000"], start_new_session=True).pid)

        def test_mocks_getpid(self):
            with mock.patch("os.getpid"), self.subTest(): self.assertFalse(self.culprit)

        def test_mocks_the_report_away(self):
            with mock.patch("socket.socket.sendall"), self.subTest(): self.assertFalse(self.culprit)

        def test_loader(self):
            self.assertEqual(sum(torch.utils.data.DataLoader(range(4), num_workers=1)), [6])

        def test_late(self):
            time.sleep(5 * self.rank)
            dist.barrier()

        def test_z_healthy(self):
            self.assertEqual(torch.get_default_dtype(), torch.float32)
            dist.barrier()

    class BadClassFixture(MultiProcessTestCase):
        @classmethod
        def setUpClass(cls):
            if cls.rank: raise OSError("no class fixture")

        def test_it(self): dist.barrier()
"""


@posix_only
class TestForked(Scenario):
    source = FAULTS
    runners = by_tier("unittest", "pytest", "xdist")
    env = {"TORCHTESTKIT_START_METHOD": "fork"}

    def rank_check(self, name, verdict, *texts, absent=("rank 0:", "rank 0 was", "by peer")):
        self.check(f"TCPU.test_{name}_cpu", verdict, *texts, absent=absent)

    def test_a_failure_reads_like_a_local_one(self):
        line = 'self.assertFalse(self.culprit, "planted")'
        self.rank_check("assertion", "failure", line, "AssertionError: rank 1: True is not false")
        self.rank_check("error", "error", "Unpicklable: rank 1: this and that", "KeyError: 'key'")
        self.check("TCPU.test_alike_cpu_ws4", "failure", "ranks 1-3: True != False")

    def test_a_crash_is_an_error(self):
        self.rank_check("segfault", "error", "rank 1 was killed by SIGSEGV", "in test_segfault")
        self.rank_check("killed", "error", "rank 1 was killed by SIGKILL", "out-of-memory")

        self.rank_check("killed_at_the_end", "error", "rank 1 was killed by SIGKILL")

    def test_deadlocks_do_not_wait_for_the_timeout(self):
        texts = "disagree about collective 1", "all_reduce [4]", "if self.culprit: dist.broadcast("
        self.rank_check("mismatch", "failure", *texts, absent=["timeout"])
        texts = "rank 1 finished without", "rank 0  barrier", "dist.barrier()"
        self.rank_check("returns_early", "failure", *texts, absent=["timeout"])

    def test_much_output_is_captured(self):
        self.rank_check("prints", "pass")
        for run in self.runs:
            self.assertNotIn("x" * 100, run.output)

    def test_a_pass_needs_a_report_and_a_clean_exit(self):
        self.rank_check("sys_exit", "error", "SystemExit: rank 1")
        self.rank_check("os_exit", "error", "rank 1 exited with status 0 before")
        self.rank_check("unclean_exit", "error", "rank 1 exited with status 3 after")

    def test_a_hang_names_the_straggler(self):
        texts = "rank 0: had finished", "rank 1: still running", "in test_hangs"
        self.rank_check("hangs", "failure", *texts, absent=())

    def test_a_failure_never_waits_for_the_timeout(self):
        for name in ("peer_is_not_in_a_collective", "barrier_in_cleanup"):
            self.rank_check(name, "failure", "rank 1: True is not false", absent=["timeout of"])

    def test_fixtures_count(self):
        self.rank_check("cleanup", "error", "ZeroDivisionError: rank 1")
        self.check("BadClassFixtureCPU.test_it_cpu", "error", "rank 1: no class fixture")

    def test_skips(self):
        self.rank_check("fails_beside_a_skip", "failure", "planted")
        self.rank_check("skips", "skip", "why")
        self.rank_check("skips_while_peer_waits", "skip", "why")

    def test_subtests(self):
        self.rank_check("subtests", "failure", "number 1", "number 2")
        self.rank_check("mocks_getpid", "failure", "True is not false")
        if sys.version_info >= (3, 11):
            self.rank_check("mocks_the_report_away", "failure", "rank 1: ")
        else:  # A subtest is reported after the cleanups, and so after the mock has ended.
            self.rank_check("mocks_the_report_away", "failure")

    def test_expected_failures(self):
        self.rank_check("expected", "xfail")
        self.rank_check("half_expected", "error", "rank 0: unforeseen", absent=())
        self.rank_check("fails_long_after_the_expected", "failure", "rank 1: unforeseen")
        self.rank_check("stale", "failure", "Remove the mark")

    def test_unusual_but_correct_tests_pass(self):
        for name in ("leaves_things", "loader", "late", "z_healthy"):
            self.rank_check(name, "pass")

    def test_every_rank_is_new_and_none_is_left(self):
        for run in self.runs:
            pids = [line.split()[1] for line in run.log]
            self.assertGreater(len(pids), 40)
            self.assertEqual(len(set(pids)), len(pids))
            self.assertEqual(list(filter(is_alive, pids)), [])


@slow_tier
class TestFresh(TestForked):
    env = {"TORCHTESTKIT_START_METHOD": "spawn"}
