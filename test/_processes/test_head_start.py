"""A clean runner is forked into the warm process, and nothing of the runner's goes with it."""

import os
import tempfile
import textwrap
import unittest
from pathlib import Path

from test.support import BOTH_RUNNERS, Project, by_tier, is_alive, linux_only, slow_tier
from torchtestkit._processes.cleanliness import has_only_imported

FORK = {"TORCHTESTKIT_START_METHOD": "fork", "TORCHTESTKIT_SIMULATE": None}
FILE = """
import logging, os, sys, threading, traceback
import torch
{before}
from torchtestkit import TestCase, isolated, parametrize
import project

def log(*words):
    with open(os.environ["SAMPLE_LOG"], "a") as file: print(*words, file=file)

class T(TestCase):
    @isolated
    def test_it(self):
        self.assertEqual((project.IMPORTER, torch.imports), (os.getppid(), 1))
        self.assertIs(threading.current_thread(), threading.main_thread())
        self.assertEqual([f for f in traceback.extract_stack() if "runpy" in f.filename], [])
        {check}
        logging.getLogger("torch.distributed").warning("heard")
        with open("/proc/self/cmdline") as command:
            log("fresh" if "boot.py" in command.read() else "forked", os.getppid())
        self.fail("to show the output")
"""
LIBRARY = """
    import contextvars, threading
    state, variable = threading.local(), contextvars.ContextVar("variable")
    log = open("library.log", "a", buffering=1)
    state.depth = 1
    variable.set(2)
"""
USE = (
    "print(library.state.depth, library.variable.get(), file=library.log); "
    "self.assertEqual(os.path.getsize('library.log'), 4)"
)
PROJECT = """
    import os, torch
    IMPORTER, torch.imports = os.getpid(), getattr(torch, "imports", 0) + 1
"""


@linux_only
class TestHeadStart(unittest.TestCase):
    def start(self, runner, before="", library="", check="pass"):
        files = {"test_it.py": FILE.format(before=before, check=check), "project.py": PROJECT}
        files |= {"site-packages/library.py": library, "constants.py": "SIZE = 1"}
        with Project(files=files) as project:
            path = [str(project.path / "site-packages"), os.environ.get("PYTHONPATH")]
            run = project.run(
                runner, env=FORK | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
            )
        self.assertIn("to show the output", run.texts["T.test_it"], run)
        self.assertIn("heard", run.output)
        how, server = run.log[0].split()
        self.assertFalse(is_alive(server))
        return how

    def test_torch_is_imported_once_and_the_project_afresh(self):
        for runner in BOTH_RUNNERS:
            self.assertEqual(self.start(runner, "import library", LIBRARY, USE), "forked", runner)

    @slow_tier
    def test_what_a_fork_would_take_from_a_library_rules_it_out(self):
        for library, check in (
            ("import constants", "import constants; assert library.constants is constants"),
            (
                "import os; r, w = os.pipe()",
                "os.write(library.w, b'1'); assert os.read(library.r, 1)",
            ),
            ("import select; poll = select.epoll()", "library.poll.poll(0)"),
            ("import torch; torch.set_default_device('meta')", "pass"),
        ):
            self.assertEqual(self.start("unittest", "import library", library, check), "fresh")

    @slow_tier
    def test_a_project_that_has_run_is_not_inherited(self):
        """pytest can fork before the project's import, just after torch's."""
        for runner in by_tier(*BOTH_RUNNERS):
            how = self.start(runner, "import project")
            self.assertEqual(how, "fresh" if runner == "unittest" else "forked")

    @slow_tier
    def test_what_ranks_import_lazily_is_there_in_the_next_run(self):
        source = """
            class T(MultiProcessTestCase):
                def test_it(self):
                    log("torch.utils.benchmark" in sys.modules)
                    import torch.utils.benchmark
        """
        with Project(source) as project:
            logs = [project.run("unittest", env=FORK).log for _ in range(2)]
        self.assertEqual(logs, [["False"] * 2, ["True"] * 2])

    @slow_tier
    def test_children_that_were_forked_ahead_are_new_and_have_the_tests_surroundings(self):
        source = """
            import torchtestkit

            used = []

            class T(TestCase):
                def run(self, result=None):
                    with mock.patch.dict(os.environ, {"TURN": self.id()}):
                        return super().run(result)

                @isolated
                @parametrize("n", range(25))
                def test_it(self, n):
                    used.append(n)
                    self.assertEqual(used, [n])
                    self.assertEqual(os.environ["TURN"], self.id())
                    time.sleep(0.02)
                    server = os.getppid()
                    with open(f"/proc/{server}/task/{server}/children") as children:
                        spares = set(children.read().split()) - {str(os.getpid())}
                    log(os.getpid(), *spares)
                    for pid in spares if n == 15 else ():
                        os.kill(int(pid), signal.SIGKILL)
                        time.sleep(0.2)
        """
        with Project(source) as project:
            run = project.run("unittest", env=FORK)
        self.assertEqual(list(run.verdicts.values()), ["pass"] * 25, run)
        pids = [line.split()[0] for line in run.log]
        spares = {pid for line in run.log for pid in line.split()[1:]}
        self.assertEqual(len(set(pids)), 25)
        self.assertTrue(spares & set(pids), run.log)
        self.assertFalse(any(map(is_alive, spares)))


class TestCleanliness(unittest.TestCase):
    def is_clean(self, source, line=None):
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "module.py")).write_text(textwrap.dedent(source))
            return has_only_imported(str(file), line)

    def test_imports_and_definitions(self):
        source = """
            "A docstring."
            import torch
            try: import numpy
            except ImportError: numpy = None
            if TYPE_CHECKING: from x import y
            SIZES: list = [1, 2]
            @pytest.fixture(scope="module")
            def model(): torch.manual_seed(0)
        """
        self.assertTrue(self.is_clean(source))

    def test_anything_else(self):
        for source in (
            "torch.manual_seed(0)",
            "X = torch.ones(1)",
            "torch.flag = True",
            "os.environ['X'] = '1'",
            "class T(Base): pass",
            "@torch.library.custom_op\ndef f(): pass",
            "def f(x=torch.rand(1)): pass",
            "def pytest_configure(): pass",
            "if torch.cuda.is_available(): import x",
            "try: f()\nexcept Exception: pass",
            "def (",
        ):
            self.assertFalse(self.is_clean(source), source)

    def test_only_the_lines_that_have_been_reached(self):
        self.assertTrue(self.is_clean("import torch\nf()", line=1))
        self.assertFalse(self.is_clean("import torch; f()", line=1))
