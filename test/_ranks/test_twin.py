"""A test has the same verdict in a child as in the runner, whatever the project and the shell."""

import os
import signal
import tempfile
import unittest
from pathlib import Path

from test.support import (
    PRELUDE,
    WITH_OTHERS,
    Project,
    Scenario,
    by_tier,
    linux_only,
    needs,
    needs_others,
    slow_tier,
    wait_until,
)

EVERYWHERE = """
class Here(Checks, TestCase): pass
@isolated
class Isolated(Checks, TestCase): pass
class Ranks(Checks, MultiProcessTestCase): pass
"""
PLACES = "Here.test_it", "Isolated.test_it", "RanksCPU.test_it_cpu"


def checks(statement, top=""):
    return f"{top}\nclass Checks:\n    def test_it(self): {statement}\n{EVERYWHERE}"


@slow_tier
class TestInterpreter(unittest.TestCase):
    def test_flags(self):
        source = checks("log(sys.flags, sys._xoptions, sys.warnoptions); str(b'')")
        flags = ["-bb", "-s", "-Xutf8", "-Xint_max_str_digits=999", "-Werror::UnicodeWarning"]
        with Project(source) as project:
            for runner in by_tier("unittest", "torchtestkit run"):
                run = project.command([*flags, "-m", *runner.split()])
                self.assertIn("FAILED (errors=3)", run.output)
                self.assertEqual(run.output.count("\nBytesWarning: "), 3, run)
                self.assertEqual((len(run.log), len(set(run.log))), (4, 1), run.log)

    def test_a_later_module_that_leaves_the_folder(self):
        files = {"top": "", "data/file": "", "test_z.py": "import os; os.chdir('data')"}
        with Project(checks("open('file').close()", "open('top').close()"), files) as project:
            self.assertEqual(project.run("unittest").verdicts, dict.fromkeys(PLACES, "pass"))

    @needs("pytest")
    def test_files_that_would_shadow_what_the_runner_has_imported(self):
        shadows = dict.fromkeys(
            ["types.py", "tests/select.py", "tests/json/__init__.py", "tests/torch/__init__.py"],
            "raise SystemExit('shadowed')",
        )
        files = {"conftest.py": "import torch", "tests/test_x.py": PRELUDE + checks("pass")}
        with Project(files=files | shadows) as project:
            for method in by_tier("auto", "spawn"):
                env = {"TORCHTESTKIT_START_METHOD": method}
                run = project.command("pytest -p no:cacheprovider", env)
                self.assertIn("3 passed", run.output, run)


class TestSetUpIsNotAppliedTwice(Scenario):
    files = {"a/b/c/file": "", "elsewhere/other": ""}
    env = {"TAKEN": "1", "AT_IMPORT": "1", "LIST": "x"}
    source = """
        os.chdir("a")
        del os.environ["AT_IMPORT"]

        def setUpModule():
            os.chdir("b")
            del os.environ["TAKEN"]
            os.environ["LIST"] += ":y"
            os.environ["NEW"] = os.environ.get("NEW", "") + "-f"
            os.environ.setdefault("FIRST", str(os.getpid()))

        def tearDownModule(): os.chdir("../..")

        class Mixed(TestCase):
            @classmethod
            def setUpClass(cls):
                os.chdir("c")
                cls.addClassCleanup(os.chdir, "..")

            def test_here(self):
                self.assertEqual((os.listdir(), os.environ["LIST"]), (["file"], "x:y"))
                self.assertEqual(os.environ["NEW"], "-f")

            test_isolated = isolated(test_here)

        class Ranks(MultiProcessTestCase):
            @classmethod
            def setUpClass(cls): os.chdir("c")
            def test_it(self):
                Mixed.test_here(self)
                self.assertEqualAcrossRanks(os.environ["FIRST"])

        @isolated
        class Moved(TestCase):
            def run(self, result):  # As a fixture of pytest's would, in the runner alone.
                before = os.getcwd()
                if not hasattr(result, "_recorder"): os.chdir("../../elsewhere")
                super().run(result)
                os.chdir(before)

            def test_it(self): self.assertEqual(os.listdir(), ["other"])
    """

    def test_every_child_is_where_the_runner_is(self):
        names = "Mixed.test_here", "Mixed.test_isolated", "RanksCPU.test_it_cpu", "Moved.test_it"
        self.check_all("", names)


@slow_tier
@needs_others
class TestOtherLibraries(unittest.TestCase):
    def test_abseils_flags(self):
        source = """
            from absl import flags
            from absl.testing import absltest
            N, WORDS = flags.DEFINE_integer("n", 1, ""), flags.DEFINE_multi_string("word", [], "")
            ON = flags.DEFINE_bool("on", True, "")

            class T(TestCase, absltest.TestCase):
                def test_here(self):
                    self.create_tempdir()
                    log((N.value, WORDS.value, ON.value))

                test_isolated = isolated(test_here)

            if __name__ == "__main__": absltest.main()
        """
        with Project(source) as project:
            arguments = ["--n=3", "--word=a\nb", "--word=--c", "--noon"]
            env = WITH_OTHERS | {"TEST_TMPDIR": str(project.path)}
            run = project.command(["test_sample.py", *arguments], env)
        self.assertEqual((run.status, run.log), (0, [str((3, ["a\nb", "--c"], False))] * 2), run)

    def test_parameterized(self):
        source = """
            from parameterized import parameterized, parameterized_class

            class T(DeviceTestCase):
                @parameterized.expand([(1,)])
                def test_a(self, n): log(n)

                @parameterized.expand([(2,)])
                @isolated
                @dtypes(torch.half)
                def test_b(self, n, device, dtype): log(n, device, dtype)

            @parameterized_class(("n",), [(3,), (4,)])
            class U(DeviceTestCase):
                def test_c(self): log(self.n)
        """
        with Project(source) as project:
            run = project.command(["-m", "unittest"], WITH_OTHERS)
        self.assertEqual((run.status, run.log), (0, ["1", "2 cpu torch.float16", "3", "4"]), run)


@slow_tier
class TestShell(unittest.TestCase):
    def test_standard_output_that_is_closed(self):
        printing = "print('hi'); import ctypes; ctypes.CDLL(None).dprintf(1, b'native')"
        env = {"TORCHTESTKIT_REPORT": "out"}
        with Project(checks(printing)) as project:
            for runner in by_tier("torchtestkit run", "unittest"):
                run = project.command(
                    f"python -m {runner} >&- && python -m torchtestkit report out", env
                )
                self.assertEqual(run.status, 0, run)
                self.assertIn("OK: 3 tests", run.output)

    def test_a_reader_that_has_gone(self):
        with Project(checks("print('hi')")) as project:
            run = project.command("python -m unittest -k Isolated -k Ranks | true")
        self.assertRegex(run.output, r"Ran 2 tests.*\n\nOK\n$", run)

    def test_few_descriptors(self):
        with Project(checks("pass")) as project:
            for limit in by_tier(12, 10, 14, 16, 19):
                run = project.command(f"ulimit -n {limit}; python -m unittest -k Here -k Ranks")
                if limit <= 12:
                    self.assertRegex(run.output, r"(?s)UsageError: .*ulimit -n.*errors=1\)", run)
                elif run.status:  # A higher limit may be enough for the runner, or for ranks too.
                    self.assertRegex(run.output, "ulimit -n|Too many open files", run)

    def check_torchruns_variables(self, **variables):
        env = {
            "TORCHELASTIC_RUN_ID": "old",
            "MASTER_ADDR": "127.0.0.1",
            "TORCHTESTKIT_TIMEOUT": "1",
        }
        with Project(checks("pass")) as project:
            run = project.command(["-m", "unittest"], env | variables)
        self.assertEqual(run.status, 1, run)
        self.assertIn("unset TORCHELASTIC_RUN_ID", run.output)
        return run.output

    def test_some_of_torchruns_variables(self):
        self.assertIn("RANK is not set", self.check_torchruns_variables())

    def test_all_of_torchruns_variables(self):
        import socket

        with socket.socket() as reserved:  # Nothing listens there, and nothing else can.
            reserved.bind(("127.0.0.1", 0))
            port = str(reserved.getsockname()[1])
            ranks = dict.fromkeys(["RANK", "LOCAL_RANK"], "1")
            sizes = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], "2")
            output = self.check_torchruns_variables(MASTER_PORT=port, **ranks, **sizes)
        self.assertIn(f"waiting for torchrun's store at 127.0.0.1:{port}", output)


@slow_tier
@linux_only
class TestNothingIsLeft(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.temporary, self.env = Path(folder.name), {"TMPDIR": folder.name}

    def left(self):
        return [path for path in self.temporary.iterdir() if "torchinductor" not in path.name]

    def test_shared_memory_and_temporary_folders(self):
        source = """
            import tempfile
            from multiprocessing.shared_memory import SharedMemory
            KEPT = []

            @isolated
            class T(TestCase):
                @parametrize("crashes", [False, True])
                def test_it(self, crashes):
                    if not crashes:
                        KEPT.append(tempfile.TemporaryDirectory())
                        KEPT.extend(torch.utils.data.DataLoader([torch.ones(9)], num_workers=1))
                    torch.multiprocessing.set_sharing_strategy("file_system")
                    KEPT.extend([torch.ones(9).share_memory_(), SharedMemory(create=True, size=9)])
                    with open("/proc/self/maps") as maps:
                        log(*(line.split()[5] for line in maps if "/dev/shm/" in line))
                    if crashes: os.abort()
        """
        with Project(source) as project:
            run = project.command(["-m", "unittest"], self.env)
        self.assertIn("FAILED (errors=1)", run.output)
        names = " ".join(run.log).split()
        self.assertGreaterEqual(len(names), 4, run)
        self.assertEqual((list(filter(os.path.exists, names)), self.left()), ([], []))

    def check_signals(self, runner, *numbers):
        with Project(
            checks("time.sleep(100)").replace("class Here(Checks, ", "class Here(")
        ) as project:
            for number in numbers:
                with project.start(["-m", *runner.split()], self.env) as process:
                    # The ranks have not started yet, so the runner alone knows of their folder.
                    self.assertTrue(wait_until(lambda: list(self.temporary.glob("*/job.json"))))
                    process.send_signal(number)
                    process.communicate(timeout=60)
                self.assertTrue(wait_until(lambda: not self.left(), 10), (number, self.left()))

    def test_a_run_that_is_terminated(self):
        self.check_signals("torchtestkit run", signal.SIGTERM)

    def test_every_runner_and_signal(self):
        for runner in by_tier("unittest", "pytest", "torchtestkit run"):
            self.check_signals(runner, signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
