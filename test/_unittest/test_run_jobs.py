"""`run -j`, `run --failed` and `list`."""

import itertools
import os
import re
import unittest
from collections import Counter

from test.support import Project, by_tier, is_alive, needs, posix_only, slow_tier
from torchtestkit._ci.journal import reader
from torchtestkit._unittest.run_command import progress, units

REPORT = {"TORCHTESTKIT_REPORT": "out"}
KIT = ["-m", "torchtestkit"]

MIXED = """
    def span(kind):
        began = time.time()
        time.sleep(0.1)
        log("span", kind, began, time.time())

    class Fixtures(TestCase):
        @classmethod
        def setUpClass(cls): log("class", os.getpid())

        @parametrize("n", range(8))
        def test_it(self, n):
            log("member", os.getpid())
            span("shared")

    class Crashes(unittest.TestCase):
        def test_1(self): span("shared")
        def test_2(self): os._exit(3)
        def test_3(self): span("shared")

    class Verdicts(TestCase):
        def test_fails(self): self.fail("on purpose")
        def test_skips(self): self.skipTest("a reason")

        @xfail("a bug")
        def test_expected(self): self.fail()

        @sequential
        def test_alone(self): span("alone")

        @parametrize("n", range(6))
        def test_more(self, n): span("shared")

    class Broken(TestCase):
        @classmethod
        def setUpClass(cls): raise ValueError("in a fixture")
        def test_it(self): pass

    class Dotted(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise unittest.SkipTest("no data")
        vars()["test_0.1"] = lambda self: None

    class Ranks(MultiProcessTestCase):
        def test_it(self): dist.barrier()
"""
OTHER = """
    import os, unittest
    def setUpModule():
        with open(os.environ["SAMPLE_LOG"], "a") as log: print("module", file=log)
    class A(unittest.TestCase):
        def test_it(self): pass
    class B(A): pass
"""


def verdicts_in(folder):
    (run,) = reader.read([str(folder)])
    assert run.has_ended and not run.pending, run
    return {test: result.verdict.value for test, result in run.results.items()}


class TestOnTwoWorkers(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.project = Project(MIXED, {"test_other.py": OTHER, "test_unloadable.py": "import no"})
        cls.addClassCleanup(cls.project.__exit__)
        cls.result = cls.project.run("run", "-j", "2", env=REPORT)

    def logged(self, kind):
        return [line.split()[1:] for line in self.result.log if line.split()[0] == kind]

    def test_each_test_has_its_verdict_once_in_one_journal(self):
        journal = verdicts_in(self.project.path / "out")
        counts = {"pass": 20, "error": 3, "failure": 1, "skip": 2, "expected failure": 1}
        self.assertEqual(Counter(journal.values()), counts, self.result)
        self.assertEqual(journal["test_sample.Crashes.test_2"], "error")
        self.assertEqual(self.result.verdicts["Crashes.test_3"], "pass")
        self.assertEqual(self.result.verdicts["Verdicts.test_skips"], "skip")
        self.assertIn("FAILED (failures=1, errors=3, skipped=2, expected", self.result.output)
        self.assertNotIn("did not run", self.result.output)

    def test_classes_and_module_fixtures_stay_together(self):
        self.assertEqual(self.logged("member"), self.logged("class") * 8)
        self.assertEqual(len(self.logged("module")), 1)
        self.assertFalse(is_alive(self.logged("class")[0][0]))

    def test_a_sequential_test_overlaps_no_other(self):
        spans = [(kind, float(began), float(ended)) for kind, began, ended in self.logged("span")]
        pairs = itertools.permutations(spans, 2)
        self.assertNotIn("alone", {a[0] for a, b in pairs if a[1] < b[2] and b[1] < a[2]})

    @slow_tier
    def test_a_serial_run_agrees(self):
        self.project.run("run", env={"TORCHTESTKIT_REPORT": "serial"})
        path = self.project.path
        self.assertEqual(verdicts_in(path / "serial"), verdicts_in(path / "out"))


@posix_only
@slow_tier
class TestOnATerminal(unittest.TestCase):
    def test_what_tests_print_stays_clear_of_the_status_line(self):
        source = """
            import os, time, unittest

            class A(unittest.TestCase):
                def test_it(self):
                    for part in (b"\\n", b"half", b" and half\\n"):
                        os.write(1, part)
                        time.sleep(1.2)

            class B(unittest.TestCase):
                def test_it(self):
                    os.write(2, b"last words")
                    os._exit(3)
        """
        in_a_terminal = "import pty, sys; pty.spawn([sys.executable, *sys.argv[1:]])"
        with Project(files={"test_x.py": source}) as project:
            run = project.command(["-c", in_a_terminal, *KIT, "run", "-j", "2"])
        self.assertIn("failed, ", run.output)
        # A carriage return has been read as the end of a line.
        shown = re.sub(r".*\n\x1b\[K", "", run.output).splitlines()
        self.assertLessEqual({"half and half", "last words"}, set(shown), run)
        self.assertNotIn("failed, ", "".join(shown))


PLAIN = """
    import os, time, unittest

    class A(unittest.TestCase):
        def test_fails(self): self.assertTrue(os.path.exists("mended"))
        def test_passes(self): pass

    class B(unittest.TestCase):
        @classmethod
        def setUpClass(cls): os.stat("mended")
        def test_it(self): pass

    @unittest.skip("a reason")
    class C(unittest.TestCase):
        def test_it(self): pass
"""


class TestFailed(unittest.TestCase):
    def test_it_runs_what_failed_with_the_same_selection_until_that_passes(self):
        with Project(files={"tests/test_x.py": PLAIN}) as project:
            self.assertIn("needs an earlier", project.run("run", "--failed").output)
            project.run("run", "discover", "-s", "tests")
            self.assertEqual(project.run("run", "--failed").verdicts["A.test_fails"], "failure")
            (project.path / "mended").touch()
            run = project.run("run", "--failed")
            self.assertEqual(run.verdicts, {"A.test_fails": "pass", "B.test_it": "pass"}, run)
            run = project.run("run", "--failed")
        self.assertEqual((run.status, run.output), (0, "No test failed in the last run.\n"))

    @slow_tier
    def test_a_class_whose_teardown_crashed_runs_again(self):
        source = """
            import os, unittest
            class A(unittest.TestCase):
                @classmethod
                def tearDownClass(cls): os._exit(3)
                def test_it(self): pass
        """
        for env in by_tier({}, {"TORCHTESTKIT_REPORT": "out"}):
            with Project(files={"pyproject.toml": "", "tests/test_x.py": source}) as project:
                project.run("run", "discover", "-s", "tests", env=env)
                run = project.run("run", "--failed")
            self.assertEqual((run.status, run.verdicts), (1, {"A.test_it": "pass"}), run)

    @slow_tier
    def test_a_test_that_is_interrupted_stays_failed(self):
        source = """
            import os, unittest
            class A(unittest.TestCase):
                def test_it(self): raise KeyboardInterrupt if "STOP" in os.environ else ValueError
        """
        with Project(files={"test_x.py": source}) as project:
            project.run("run")
            stopped = project.command([*KIT, "run", "--failed"], {"STOP": "1"})
            self.assertIn("because it was interrupted.\n", stopped.output)
            self.assertEqual(project.run("run", "--failed").verdicts, {"A.test_it": "error"})

    @slow_tier
    def test_a_module_that_stops_loading_is_neither_dropped_nor_forgotten(self):
        with Project(files={"tests/test_x.py": PLAIN}) as project:
            file = project.path / "tests/test_x.py"
            source = file.read_text()
            project.run("run", "tests/test_x.py")
            for text, error in (("import absent", "No module named"), ("(", "SyntaxError")):
                file.write_text(text)
                self.assertIn(error, project.run("run", "--failed").output)
                file.write_text(source)
                run = project.run("run", "--failed")
                self.assertEqual(run.verdicts.get("A.test_fails"), "failure", run)


class TestList(unittest.TestCase):
    def test_variants_skips_and_lines(self):
        source = """
            print("noise")

            class T(DeviceTestCase):
                @dtypes(torch.float16, torch.float32, torch.int8)
                def test_a(self): pass

                @dtypes(torch.int8)
                def test_b(self): pass

                @slow
                def test_c(self): pass

                def test_d(self): pass
        """
        with Project(source, {"test_plain.py": PLAIN}) as project:
            command = [*KIT, "list", "--skips", "--lines"]
            run = project.command(command, {"TORCHTESTKIT_DTYPES": "half, torch.float32"})
        lines = [line for line in run.output.splitlines() if line.startswith("test_")]
        self.assertEqual(
            [line.partition(" ")[2] for line in lines[3:]],
            [
                "test_plain.C.test_it  skipped: a reason",
                "test_sample.TCPU.test_a_cpu_float16",
                "test_sample.TCPU.test_a_cpu_float32",
                "test_sample.TCPU.test_b  skipped: runs in int8 alone; this run has half, float32",
                "test_sample.TCPU.test_c_cpu  skipped: is slow; PYTORCH_TEST_WITH_SLOW=1 runs it",
                "test_sample.TCPU.test_d_cpu",
            ],
        )
        self.assertEqual(lines[0], "test_plain.py:5: test_plain.A.test_fails")

    def test_skips_are_left_out_and_an_import_error_is_not(self):
        with Project(files={"test_x.py": PLAIN, "test_y.py": "import absent"}) as project:
            run = project.command([*KIT, "list", "-k", "test_it"])
        self.assertEqual(run.status, 1)
        self.assertRegex(run.output, r"(?s)^test_x.B.test_it\nFailed to import .*absent")


@slow_tier
@needs("coverage")
class TestCoverage(unittest.TestCase):
    def test_the_runners_lines_count(self):
        with Project(files={"test_x.py": PLAIN}) as project:
            project.command(["-m", "coverage", "run", "--source=.", *KIT, "run", "test_x.A"])
            report = project.command(["-m", "coverage", "report"])
        self.assertRegex(report.output, r"test_x.py +\d+ +0 +100%")


class TestPlanning(unittest.TestCase):
    def suite(self):
        def case(name):
            return type(name, (unittest.TestCase,), dict.fromkeys(["test_1", "test_2"], os.getpid))

        return unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, map(case, "AB")))

    def test_long_units_go_first(self):
        both = units.units_of(self.suite())
        seconds = dict.fromkeys(both[0].ids(), 1) | {both[1].ids()[0]: 5}
        self.assertEqual(units.longest_first(both, seconds), both[::-1])

    def test_a_failure_goes_first_with_its_class(self):
        suite = self.suite()
        ids = [test.id() for test in units.tests_in(suite)]
        units.put_first(suite, [ids[3]])
        self.assertEqual([t.id() for t in units.tests_in(suite)], [ids[n] for n in (3, 2, 0, 1)])

    def test_the_status_line_fits_any_terminal(self):
        slow = [(9.0, "test_module.SomeLongClassName.test_the_slowest"), (3.0, "a.B.test_c")]
        for width in (10, 35, 50, 200):
            line = progress._status_line("[1/9, 0 failed]", slow, width)
            self.assertLessEqual(len(line), width)
            self.assertEqual("slowest (9 s)" in line, width > 10)
            heading = progress.heading("[1/9, 0 failed]", slow[0][1], width)
            self.assertEqual(len(heading), width)
            self.assertEqual("test_the_slowest" in heading, width > 10)
