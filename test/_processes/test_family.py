"""Libraries are held by the warm process, a test file by its server, and a test by its ranks."""

import os
import unittest

from test.support import PRELUDE, Project, is_alive, linux_only, slow_tier

FORK = {"TORCHTESTKIT_START_METHOD": "fork"}
FILE = """
import tempfile
PRELOADED = "packaging.markers" in sys.modules
import packaging.markers, project
FOLDER, IMPORTER = tempfile.TemporaryDirectory(), (os.getppid(), os.getpid())

@isolated
class T(TestCase):
    @parametrize("n", [1, 2])
    def test_it(self, n):
        self.assertEqual(project.IMPORTER, os.getppid())
        files = [name for name in sys.modules if name in ("test_a", "test_b", "test_c")]
        log(*files, PRELOADED, *IMPORTER, FOLDER.name)
"""


@linux_only
class TestFamily(unittest.TestCase):
    def test_each_file_has_a_server_of_its_own_from_one_warm_process(self):
        files = {f"test_{name}.py": PRELUDE + FILE for name in "abc"}
        with Project(files=files | {"project.py": "import os; IMPORTER = os.getpid()"}) as project:
            run = project.command(["-m", "unittest"], FORK)
        self.assertEqual(run.status, 0, run)
        self.assertEqual(run.log[::2], run.log[1::2])
        modules, preloaded, warm, servers, folders = zip(*map(str.split, run.log[::2]), strict=True)
        self.assertEqual(modules, ("test_a", "test_b", "test_c"))
        self.assertEqual(preloaded, ("False", "True", "True"))
        self.assertEqual((len(set(warm)), len(set(servers))), (1, 3))
        self.assertFalse(any(map(is_alive, warm + servers)))
        self.assertFalse(any(map(os.path.exists, folders)))

    @slow_tier
    def test_a_warm_process_that_is_killed_is_replaced(self):
        source = """
            WARM = os.getppid()

            @isolated
            class T(TestCase):
                def test_1(self):
                    log(os.getpid(), os.getppid())
                    os.kill(WARM, signal.SIGKILL)
                    time.sleep(1000)

                def test_2(self): pass
        """
        with Project(source) as project:
            run = project.run("unittest", env=FORK)
        self.assertEqual(run.verdicts, {"T.test_1": "error", "T.test_2": "pass"}, run)
        self.assertFalse(any(map(is_alive, run.log[0].split())))
