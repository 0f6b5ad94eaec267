"""`python -m torchtestkit run` and `pytest -n`: a dead device, a crash or a hang costs one test."""

import os
import re
import signal
import subprocess
import sys
import unittest
from collections import Counter

from test._devices.support import needs_sim
from test.fake_cuda import FAKE_CUDA
from test.support import Project, Scenario, is_alive, posix_only, slow_tier, wait_until

RUN = ["-m", "torchtestkit", "run"]

FIFTY = """
    import ctypes

    # The bad index imports this, which on a busy machine takes longer than the timeout.
    if not os.path.getsize(os.environ["SAMPLE_LOG"]):
        import torch.fx.experimental.symbolic_shapes

    class T(DeviceTestCase):
        @parametrize("n", range(50))
        def test_it(self, device, n):
            log(n)
            x = torch.ones(3, device=device)
            if n == 10:
                x[torch.tensor([7], device=device)]
            elif n == 20 and "FAULTS" in os.environ:
                ctypes.string_at(0)
            elif n == 30 and "FAULTS" in os.environ:
                mutex = ctypes.create_string_buffer(64)
                for _ in range(2): ctypes.PyDLL(None).pthread_mutex_lock(mutex)
            else:
                self.assertEqual(x.sum(), 3)
"""


class FiftyTests:
    source = FIFTY

    def test_only_the_culprits_fail_and_each_test_runs_once(self):
        self.check_all(
            "TSIM.test_it_n_", {f"{n}_sim": self.faults.get(n, "pass") for n in range(50)}
        )
        self.check_log("", map(str, range(50)))
        self.check("TSIM.test_it_n_10_sim", "error", "device-side assert", absent=["Stopped"])
        self.assertEqual(self.runs[0].status, 1)


@needs_sim
@posix_only
class TestFiftyUnderRun(FiftyTests, Scenario):
    runners = ("run",)
    env = {"TORCHTESTKIT_DEVICES": "sim", "TORCHTESTKIT_TIMEOUT": "3", "FAULTS": "1"}
    faults = {10: "error", 20: "error", 30: "failure"}

    def test_there_is_one_summary(self):
        summaries = re.findall(r"Ran (\d+) tests.*\n\n(.*)", self.runs[0].output)
        self.assertEqual(summaries, [("50", "FAILED (failures=1, errors=2)")])

    def test_a_crash_and_a_hang_show_the_users_line(self):
        self.check("TSIM.test_it_n_20_sim", "error", "SIGSEGV", "in test_it", "Rerun: ")
        self.check("TSIM.test_it_n_20_sim", "error", "in test_it\n    ctypes.string_at(0)\n")
        self.check("TSIM.test_it_n_30_sim", "failure", "in test_it\n    for _ in range(2): ctypes")
        self.check("TSIM.test_it_n_30_sim", "failure", "timeout of 3 s", "in test_it")


@needs_sim
@slow_tier
class TestFiftyUnderXdist(FiftyTests, Scenario):
    runners = ("xdist",)
    env = {"TORCHTESTKIT_DEVICES": "sim"}
    faults = {10: "error"}

    def test_the_report_has_no_case_for_the_replaced_worker(self):
        self.assertEqual(len(self.runs[0].verdicts), 50)
        self.assertIn("1 failed, 49 passed", self.runs[0].output)


@slow_tier
class TestOtherFaults(Scenario):
    runners = ("run",)
    env = {"TORCHTESTKIT_TIMEOUT": "2"}
    source = f"""{FAKE_CUDA}
    class A(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise KeyError("tried by every process")
        def test_it(self): pass

    class B(unittest.TestCase):
        @classmethod
        def setUpClass(cls): os._exit(0)
        def test_1(self): pass
        def test_2(self): pass

    class C(unittest.TestCase):
        @classmethod
        def tearDownClass(cls): os.abort()
        @unittest.expectedFailure
        def test_hangs(self): time.sleep(100)

    class D(unittest.TestCase):
        @classmethod
        def tearDownClass(cls): torch.cuda.synchronize()
        def test_kills_the_device(self): gpu.initialised = gpu.dead = True

    class DD(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            gpu.initialised = gpu.dead = True
            torch.cuda.synchronize()
        def test_it(self): pass

    class E(TestCase):
        def test_passes(self): pass
        @skip("why")
        def test_skips(self): pass
        @unittest.expectedFailure
        def test_unexpected(self): pass
        def test_subtests(self):
            for n in range(2):
                with self.subTest(n=n): self.fail()
    """

    def test_fixtures_and_plain_tests_are_covered(self):
        (run,) = self.runs
        titles = Counter(re.findall(r"={70}\n(\w+).*?: (\w+ [^(]*)", run.output))
        expected = ["setUpClass ", "setUpClass ", "setUpModule or setUpClass ", "test_hangs "]
        expected += [
            "a class or module fixture after test_sample.C.test_hangs\n",
            "test_kills_the_device ",
        ]
        errors = [
            title.partition("---")[0] for (kind, title) in titles.elements() if kind == "ERROR"
        ]
        self.assertCountEqual(errors, expected, run)
        self.check("E.test_passes", "pass")
        self.assertIn(
            "FAILED (failures=2, errors=6, skipped=1, unexpected successes=1)", run.output
        )


@posix_only
class TestCommandLine(unittest.TestCase):
    """These samples import no torch until they run, which keeps them quick."""

    def project(self, body, top=""):
        tests = "".join(f"    def test_{n}(self): {body}\n" for n in range(3))
        source = f"import os, time, unittest\n{top}\nclass T(unittest.TestCase):\n{tests}"
        project = Project(files={"test_x.py": source})
        self.addCleanup(project.__exit__)
        return project

    @slow_tier
    def test_restarts_are_capped_and_failfast_is_obeyed(self):
        project = self.project("os._exit(0)")
        run = project.command([*RUN, "--max-restarts", "1"])
        self.assertRegex(run.output, r"(?s)1 restart .*1 test did not run.*Ran 2 tests.*errors=2")
        self.assertRegex(project.command([*RUN, "-f"]).output, r"(?s)Ran 1 test .*errors=1")

    def test_exit_statuses(self):
        project = self.project("pass")
        for arguments, status, text in [
            (["discover", "-p", "*_x.py"], 0, "Ran 3 tests"),
            (["-k", "none"], 5, "NO TESTS RAN"),
            (["--wrong"], 2, "unrecognized arguments: --wrong"),
            (["--after", "test_x.T.tset_1"], 2, 'Did you mean "test_x.T.test_1"'),
        ]:
            run = project.command([*RUN, *arguments])
            self.assertEqual(run.status, status, run)
            self.assertIn(text, run.output)

    def test_a_crash_at_import_or_at_exit_is_an_error(self):
        for top, text in [
            ("os.abort()", "could not be loaded"),
            ("import atexit; atexit.register(os.abort)", "ERROR: leaving the process"),
        ]:
            run = self.project("pass", top).command(RUN)
            self.assertEqual(run.status, 1, run)
            self.assertIn(text, run.output)

    @slow_tier
    def test_the_child_goes_with_its_supervisor(self):
        project = self.project("open('pid', 'w').write(str(os.getpid())); time.sleep(100)")
        file = project.path / "pid"
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            file.write_text("")
            with project.start(RUN) as process:
                self.assertTrue(wait_until(file.read_text))
                process.send_signal(number)
                output = process.communicate(timeout=60)[0]
            self.assertNotEqual(process.returncode, 0)
            self.assertTrue(wait_until(lambda: not is_alive(file.read_text())))
            self.assertEqual("2 tests did not run" in output, number != signal.SIGKILL, output)

    @slow_tier
    def test_what_a_crashed_test_started_is_ended(self):
        start = "p = subprocess.Popen(['sleep', '100'], start_new_session=True)"
        project = self.project(
            f"{start}; print('pid', p.pid, flush=True); os.abort()", "import subprocess"
        )
        pids = re.findall(r"pid (\d+)", project.command(RUN).output)
        self.assertEqual(list(map(is_alive, pids)), [False] * 3)

    @slow_tier
    def test_the_alarm_is_left_to_the_tests(self):
        free = "assert not signal.alarm(0) and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL"
        source = f"""
            class Kit(TestCase):
                def test_1(self): {free}
                @timeout(0.5)
                def test_2(self):
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    time.sleep(1000)

            class Plain(unittest.TestCase):
                test_1 = Kit.test_1
        """
        with Project(source) as project:
            run = project.run("run")
        verdicts = {"Kit.test_1": "pass", "Kit.test_2": "failure", "Plain.test_1": "pass"}
        self.assertEqual(run.verdicts, verdicts, run)
        self.assertNotIn("cannot be interrupted", run.output)

    @slow_tier
    def test_a_terminal_shows_progress(self):
        project, (ours, theirs) = self.project("pass"), os.openpty()
        self.addCleanup(os.close, ours)
        subprocess.run([sys.executable, *RUN], cwd=project.path, stderr=theirs, timeout=120)
        os.close(theirs)
        self.assertIn("[2/3, 0 failed] test_x.T.test_1", os.read(ours, 10_000).decode())
