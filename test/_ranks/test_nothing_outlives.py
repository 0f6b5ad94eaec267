"""Whichever process is killed, the others end and the run does not hang."""

import os
import signal
import unittest

from test.support import Project, Scenario, is_alive, linux_only, slow_tier, wait_until

STUCK = """
    class T(MultiProcessTestCase):
        def test_it(self):
            log(os.getpid(), os.getppid(), self.shared_dir)
            time.sleep(1000)
"""


@linux_only
class TestParentIsSignalled(unittest.TestCase):
    def check(self, number, runner, method):
        with (
            Project(STUCK) as project,
            project.start(["-m", runner], {"TORCHTESTKIT_START_METHOD": method}) as parent,
        ):
            self.addCleanup(parent.kill)
            self.assertTrue(wait_until(lambda: project.log.read_text().count("\n") == 2))
            parent.send_signal(number)
            parent.communicate(timeout=30)
            self.assertNotEqual(parent.returncode, 0)
            for line in project.log.read_text().splitlines():
                *pids, folder = line.split(maxsplit=2)
                self.assertTrue(wait_until(lambda p=pids: not any(map(is_alive, p)), 10))
                self.assertFalse(os.path.exists(folder))

    @slow_tier
    def test_sigkill(self):
        self.check(signal.SIGKILL, "unittest", "fork")

    def test_sigint(self):
        self.check(signal.SIGINT, "pytest", "fork")

    @slow_tier
    def test_sigterm(self):
        self.check(signal.SIGTERM, "unittest", "spawn")


@linux_only
class TestServerIsKilled(Scenario):
    source = """
        class A(MultiProcessTestCase):
            def test_1_during(self):
                log(os.getpid())
                dist.barrier()
                if self.rank: os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(1000)

            def test_2_next(self):
                if self.rank:
                    with open("server", "w") as file: file.write(str(os.getppid()))

        class B(unittest.TestCase):
            def test_between(self):
                with open("server") as file: os.kill(int(file.read()), signal.SIGKILL)

        class C(MultiProcessTestCase):
            def test_next(self): pass
    """

    def test_it_is_replaced_and_costs_one_test_at_most(self):
        self.check("ACPU.test_1_during_cpu", "error", "ended during the test")
        for name in ("ACPU.test_2_next_cpu", "B.test_between", "CCPU.test_next_cpu"):
            self.check(name, "pass")
        for run in self.runs:
            self.assertEqual([is_alive(pid) for pid in run.log], [False, False])
