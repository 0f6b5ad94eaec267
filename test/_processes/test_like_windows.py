"""Timeouts, ranks and `@sequential` with no POSIX signals, no fork, no fcntl and no libuv."""

import unittest

from test._ranks import test_tools
from test.support import ROOT, Project, Scenario, imitating, linux_only, needs, slow_tier

WINDOWS = imitating("like_windows") | {"TORCHTESTKIT_START_METHOD": "auto"}


@linux_only
class TestTimeouts(Scenario):
    env = WINDOWS
    source = """
        import threading

        def stuck(): time.sleep(1000)

        @timeout(0.3)
        class T(TestCase):
            def test_spins(self):
                threading.Thread(target=stuck, daemon=True).start()
                while True: pass

            def test_sleeps(self): time.sleep(1000)

            def test_swallows(self):
                try: time.sleep(1000)
                except BaseException: pass

            @timeout(100)
            def test_ctrl_c_still_works(self):
                with self.assertRaises(KeyboardInterrupt):
                    signal.raise_signal(signal.SIGINT)
                    time.sleep(10)

        class Z(TestCase):
            def test_the_handler_is_back(self):
                self.assertIs(signal.getsignal(signal.SIGINT), signal.default_int_handler)
                self.assertFalse(hasattr(signal, "SIGALRM"))
    """

    def test_a_timeout_fails_its_test_alone_with_every_stack(self):
        self.check("T.test_spins", "failure", "of 0.3 s", "while True: pass", "in stuck")
        self.check("T.test_sleeps", "failure", "time.sleep(1000)", absent=["interruption.py"])
        self.check("T.test_swallows", "failure", "of 0.3 s")

    def test_sigint_is_otherwise_the_users(self):
        self.check("T.test_ctrl_c_still_works", "pass")
        self.check("Z.test_the_handler_is_back", "pass")


@slow_tier
@linux_only
class TestRanks(Scenario):
    env = WINDOWS
    source = """
        class T(MultiProcessTestCase):
            @timeout(3)
            def test_meets_in_every_way_and_hangs(self):
                self.assertEqualAcrossRanks(1)
                address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
                dist.TCPStore(*address, use_libuv=False).set("key", "value")
                dist.destroy_process_group()
                dist.init_process_group("gloo")
                dist.barrier()
                time.sleep(1000)  # All went well.
    """

    def test_they_meet_and_a_timeout_has_their_stacks(self):
        self.check("TCPU.test_meets_in_every_way_and_hangs_cpu", "failure", "# All went well.")


@slow_tier
@linux_only
@needs("xdist")
class TestSequential(test_tools.TestSequential):
    env = WINDOWS


@slow_tier
@linux_only
class TestTheKitsOwnSuite(unittest.TestCase):
    def test_every_file_can_be_imported(self):
        source = f"""
            import sys, unittest
            loader = unittest.TestLoader()
            count = loader.discover({str(ROOT / "test")!r}, top_level_dir={str(ROOT)!r})
            sys.exit("\\n".join(loader.errors) or count.countTestCases() < 500)
        """
        with Project(files={"main.py": source}) as project:
            run = project.command(["main.py"], WINDOWS)
        self.assertEqual(run.status, 0, run)
