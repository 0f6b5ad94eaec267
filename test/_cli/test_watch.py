"""`watch`, in a real process, while files are saved under it."""

import os
import queue
import signal
import textwrap
import threading
import time
import unittest

from test.support import Project, is_alive, linux_only, needs, slow_tier, wait_until

TEST = """
    import os, time, unittest
    import helper

    class T(unittest.TestCase):
        def test_a(self):
            with open(os.environ["SAMPLE_LOG"], "a") as log:
                print("a", helper.VALUE, os.getpid(), os.getppid(), file=log)

        def test_b(self):
            with open(os.environ["SAMPLE_LOG"], "a") as log: print("b", file=log)
            if helper.VALUE == 7: os._exit(0)
            if helper.VALUE == 8: time.sleep(1000)
            self.assertNotEqual(helper.VALUE, 2)
"""


class Watching:
    def __init__(self, project, *arguments, env=None):
        self.project, self._lines = project, queue.SimpleQueue()
        self.process = project.start(["-m", "torchtestkit", "watch", *arguments], env)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("The process has ended. Waiting for a save")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(30)

    def save(self, name, text):
        """The file keeps its time, as if it had been saved twice within a second."""
        file = self.project.path / name
        before = file.stat() if file.exists() else None
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(text))
        if before is not None:
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    def round(self):
        """Returns all that is printed up to the next verdict."""
        text = ""
        while "Waiting for a save" not in text:
            text += self._lines.get(timeout=120)
        return text

    def until(self, wanted):
        """A save that is seen as two events may cause two rounds."""
        texts = [self.round()]
        while wanted not in texts[-1] and "has ended" not in texts[-1] and len(texts) < 3:
            texts.append(self.round())
        assert wanted in texts[-1], texts
        return "".join(texts)

    def log(self):
        return [line.split() for line in self.project.log.read_text().splitlines()]


@needs("watchfiles")
@linux_only
class TestUnderUnittest(unittest.TestCase):
    arguments = ()

    def test_a_day_of_saves(self):
        files = {"test_x.py": TEST, "helper.py": "VALUE = 1"}
        with Project(files=files) as project, Watching(project, *self.arguments) as watch:
            watch.until("Passed in")
            holder = watch.log()[0][3]
            watch.save("helper.py", "VALUE = 2")
            watch.until("Failed in")
            watch.save("helper.py", "VALUE = 3")
            watch.save("helper.py", "VALUE = 4")
            watch.until("Passed in")
            self.assertEqual([line[:2] for line in watch.log()[-2:]], [["b"], ["a", "4"]])
            watch.save("helper.py", "VALUE = (")
            watch.until("SyntaxError")
            watch.save("helper.py", "VALUE = 7")
            self.assertIn("exited with status 0", watch.until("Failed in"))
            count = len(watch.log())
            watch.save("helper.py", "VALUE = 8")
            self.assertTrue(wait_until(lambda: ["b"] in watch.log()[count:]))
            watch.save("helper.py", "VALUE = 5")
            watch.until("Passed in")
            (project.path / "helper.py").rename(project.path / "renamed.py")
            watch.until("No module named 'helper'")
            watch.save("helper/__init__.py", "VALUE = 6")
            watch.until("Passed in")
            runs = [line for line in watch.log() if line[0] == "a"]
            self.assertEqual((runs[-1][1], {run[3] for run in runs}), ("6", {holder}))
        self.assertEqual(watch.process.returncode, 130)
        self.assertFalse(any(is_alive(pid) for run in runs for pid in run[2:]))


@slow_tier
@needs("pytest")
class TestUnderPytest(TestUnderUnittest):
    arguments = ("pytest", "-q", "-W", "error", "-p", "no:cacheprovider")


@needs("watchfiles")
@linux_only
@slow_tier
class TestWhatIsHeld(unittest.TestCase):
    def test_a_library_is_held_until_it_changes_and_a_switch_starts_anew(self):
        files = {
            "test_x.py": TEST.replace("helper.VALUE, os", "helper.VALUE, helper.PID, os"),
            "site-packages/helper.py": "import os; VALUE, PID = 1, os.getpid()",
        }
        with Project(files=files) as project:
            env = {"PYTHONPATH": str(project.path / "site-packages")}
            with Watching(project, env=env) as watch:
                watch.until("Passed in")
                watch.save("test_x.py", files["test_x.py"] + "\n")
                watch.until("Passed in")
                self.assertEqual(watch.log()[-2][2], watch.log()[-2][4])
                watch.save("site-packages/helper.py", "VALUE, PID = 2, 0")
                self.assertIn("Starting anew, since site-packages", watch.until("Failed in"))
                watch.save("pyproject.toml", "[tool.torchtestkit]\nsed = 1")
                watch.until('Did you mean "seed"')

    def test_tests_that_write_modules_get_a_verdict_and_a_linked_helper_is_watched(self):
        source = """
            import tempfile, time, unittest, helper

            class T(unittest.TestCase):
                def test_it(self):
                    with tempfile.TemporaryDirectory(dir=".") as folder:
                        with tempfile.NamedTemporaryFile(suffix=".py", dir=folder):
                            time.sleep(0.5)
                    self.assertEqual(helper.VALUE, 1)
        """
        with Project(files={"test_x.py": source, ".real/helper.py": "VALUE = 1"}) as project:
            (project.path / "helper.py").symlink_to(".real/helper.py")
            with Watching(project) as watch:
                self.assertIn("the tests write code files", watch.until("Passed in"))
                time.sleep(1)
                watch.save(".real/helper.py", "VALUE = 22")
                watch.until("Failed in")

    @needs("pytest")
    def test_an_editable_package_and_a_conftest_are_never_stale(self):
        files = {
            "tests/conftest.py": "import pytest\n@pytest.fixture\ndef wanted(): return 1",
            "tests/test_x.py": "import lib\ndef test_it(wanted): assert lib.VALUE == wanted",
            ".elsewhere/lib/__init__.py": "from .inner import VALUE",
            ".elsewhere/lib/inner.py": "VALUE = 1",
            # This is how an editable install is found: by a line in a file beside the libraries.
            "site-packages/lib.pth": "../.elsewhere",
            "site-packages/sitecustomize.py": "import site; site.addsitedir('site-packages')",
        }
        with Project(files=files) as project:
            env = {"PYTHONPATH": str(project.path / "site-packages")}
            with Watching(project, "pytest", "-q", "tests", env=env) as watch:
                watch.until("Passed in")
                time.sleep(1)
                watch.save(".elsewhere/lib/inner.py", "VALUE = 2")
                watch.until("assert 2 == 1")
                watch.save("tests/conftest.py", files["tests/conftest.py"].replace("1", "2"))
                watch.until("Passed in")
                (project.path / "tests/conftest.py").unlink()
                watch.until("fixture 'wanted' not found")

    def test_a_variable_that_torch_reads_at_import_makes_the_rounds_cold(self):
        source = """
            import os, sys, unittest
            os.environ["TORCH_SHOW_CPP_STACKTRACES"], WAS_THERE = "1", "torch" in sys.modules

            class T(unittest.TestCase):
                def test_it(self): self.assertFalse(WAS_THERE)
        """
        with Project(files={"test_x.py": source}) as project, Watching(project) as watch:
            text = watch.round()
        self.assertRegex(text, r"(?s)anew, because the project sets TORCH_SHOW.*Passed in")

    def test_ranks_are_forked_from_what_is_held_and_see_an_edit(self):
        source = """
            import helper

            class T(MultiProcessTestCase):
                def test_it(self): self.assertEqual(helper.VALUE, 1)
        """
        with Project(source, {"helper.py": "VALUE = 1"}) as project, Watching(project) as watch:
            watch.until("Passed in")
            watch.save("helper.py", "VALUE = 2")
            self.assertIn("ranks 0", watch.until("Failed in"))
