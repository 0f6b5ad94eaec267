"""The journal, shards and known failures, from real runs."""

import codecs
import json
import random
import re
import signal
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

from test._ci.journals import command
from test.support import Project, Scenario, by_tier, needs, posix_only, slow_tier, wait_until
from torchtestkit import UsageError
from torchtestkit._ci import shards
from torchtestkit._ci.journal import environment, reader
from torchtestkit._ci.known_failures import reading

REPORT = {"TORCHTESTKIT_REPORT": "out/report"}

MIXED = """
    class T(DeviceTestCase):
        @dtypes(torch.int8)
        @parametrize("n", [1])
        def test_passes(self, n): pass

        def test_subtests(self):
            for n in range(2):
                with self.subTest(n=n): self.assertEqual(n, 5)

        @xfail("is known")
        def test_expected(self): raise KeyError

        @skip("not here")
        def test_skips(self): pass

    class Broken(TestCase):
        @classmethod
        def setUpClass(cls): raise OSError("no data")
        def test_it(self): pass

    class Plain(unittest.TestCase):
        def test_errs(self): raise ValueError("plain")

    class Ranks(MultiProcessTestCase):
        def test_it(self): self.assertEqual(self.rank, 0)

    class Compiled(TestCase):
        @always_compile
        def test_it(self): torch.ones(1).sin()
"""


@slow_tier
class TestAlikeUnderEveryRunner(unittest.TestCase):
    def journal(self, runner):
        files = {"test_unimportable.py": "import no_such_module"}
        more = ["--continue-on-collection-errors"] * (runner in ("pytest", "xdist"))
        with Project(MIXED, files) as project:
            project.run(
                runner,
                *more,
                env=REPORT | {"PYTORCH_TEST_WITH_DYNAMO": "1", "TORCHTESTKIT_COMPILE": "off"},
            )
            (path,) = (project.path / "out/report").iterdir()
            return reader.read([path])[0], list(map(json.loads, path.read_text().splitlines()))

    def test_the_records(self):
        with ThreadPoolExecutor(2) as pool:
            journals = list(pool.map(self.journal, ["unittest", "run", "pytest", "xdist"]))
        for run, records in journals:
            with self.subTest(records[0]["runner"]):
                self.assertEqual((run.has_ended, run.pending), (True, {}))
                self.assertEqual(run.environment["devices"][:3], "cpu")
                found = {
                    test.removeprefix("test_sample."): (
                        result.verdict.value,
                        result.reason,
                        [(f["type"], f["origin"].partition(":")[0]) for f in result.failures or ()],
                    )
                    for test, result in run.results.items()
                }
                here = "test_sample.py"
                self.assertEqual(
                    found,
                    {
                        "TCPU.test_passes_n_1_cpu_int8": ("pass", "", []),
                        "TCPU.test_subtests_cpu": ("failure", "", [("AssertionError", here)] * 2),
                        "TCPU.test_expected_cpu": ("expected failure", "is known", []),
                        "TCPU.test_skips_cpu": ("skip", "not here", []),
                        "Broken.test_it": ("error", "", [("OSError", here)]),
                        "Plain.test_errs": ("error", "", [("ValueError", here)]),
                        "RanksCPU.test_it_cpu": ("failure", "", [("AssertionError", here)]),
                        "Compiled.test_it": ("pass", "", []),
                        "Compiled.test_it_compiled": ("pass", "", []),
                        "test_unimportable": (
                            "error",
                            "",
                            [("ModuleNotFoundError", "test_unimportable.py")],
                        ),
                    },
                )
                self.assertEqual(
                    run.results["test_sample.TCPU.test_passes_n_1_cpu_int8"].variant,
                    {"device": "cpu", "dtype": "int8", "params": {"n": "1"}},
                )
                evidence = [record["compile"] for record in records if "compile" in record]
                self.assertEqual([each["operators"] for each in evidence], [{"sin": 1}])
                self.assertNotIn("REPORT", run.results["test_sample.Plain.test_errs"].rerun)

    def test_under_torchrun_one_worker_writes(self):
        source = "class T(MultiProcessTestCase):\n    def test_it(self): assert not self.rank"
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        with Project(source) as project:
            project.command([*torchrun, "--nproc-per-node=2", "-m", "unittest"], REPORT)
            status, output = command("report", project.path / "out")
            self.assertEqual(len(list(project.path.rglob("*.jsonl"))), 1)
        self.assertEqual((status, output.partition("\n")[0]), (1, "FAILED: 1 test (1 failed)"))

    @needs("pytest")
    def test_a_runner_that_cannot_shard_does_not_run_everything(self):
        source = """
            import pytest

            class T(TestCase):
                def test_it(self): log("ran")

            unittest.TextTestRunner().run(T("test_it"))
        """
        with Project(source) as project:
            run = project.command(["test_sample.py"], {"TORCHTESTKIT_SHARD": "1/2"})
        self.assertEqual(run.log, [])
        self.assertIn("need to see the whole run", run.output)

    def test_a_folder_that_cannot_be_written_stops_the_run_first(self):
        with Project(
            "class T(TestCase):\n    def test_it(self): log('ran')", {"out": ""}
        ) as project:
            for runner in ("unittest", "run", "pytest"):
                run = project.run(runner, env=REPORT)
                self.assertEqual((run.status > 0, run.log), (True, []), run)
                self.assertIn("cannot be written", run.output)


@posix_only
class TestKilled(unittest.TestCase):
    source = """
        class T(TestCase):
            @parametrize("n", range(4))
            def test_it(self, n):
                if n == 2 and "HOW" in os.environ:
                    log("stuck")
                    os.abort() if os.environ["HOW"] == "abort" else time.sleep(600)
    """

    def test_it_reads_as_incomplete_until_it_is_run_again(self):
        for runner, number in by_tier(("unittest", signal.SIGKILL), ("pytest", signal.SIGINT)):
            with self.subTest(runner), Project(self.source) as project:
                with project.start(["-m", runner], REPORT | {"HOW": "hang"}) as process:
                    self.assertTrue(wait_until(project.log.read_text))
                    process.send_signal(number)
                    process.communicate()
                status, output = command("report", project.path / "out")
                self.assertEqual(status, 1)
                self.assertRegex(
                    output, r"(?s)INCOMPLETE: 2 tests.*running test_sample.T.test_it_n_2; 1"
                )
                project.run("unittest", env=REPORT)
                self.assertRegex(command("report", project.path / "out")[1], "^OK: 4 tests")

    @slow_tier
    def test_a_crash_that_the_runner_outlives_is_an_error(self):
        for runner in ("run", "xdist"):
            with self.subTest(runner), Project(self.source) as project:
                project.run(runner, env=REPORT | {"HOW": "abort"})
                output = command("report", project.path / "out")[1]
                self.assertIn("FAILED: 4 tests (3 passed, 1 in error)", output)


class TestFailingAndThenCrashing(unittest.TestCase):
    source = """
        class Kit(TestCase):
            def test_subtest(self):
                with self.subTest(n=1): self.fail("first")
                os._exit(1)

            def test_body(self):
                self.addCleanup(os._exit, 1)
                raise ValueError("second")

            def test_lives(self):
                with self.subTest(n=1): self.fail("once")

        class Plain(unittest.TestCase):
            def test_subtest(self):
                with self.subTest(n=1): self.fail("third")
                os._exit(1)
    """

    @unittest.skipIf(sys.version_info < (3, 11), "unittest tells of subtests only at the end")
    def test_run_reports_both(self):
        with Project(self.source) as project:
            run = project.run("run", env=REPORT)
            (journal,) = reader.read([project.path / "out"])
        self.assertIn("FAILED (failures=3, errors=4)", run.output)
        self.assertRegex(run.texts["Kit.test_subtest"], r"(?s)\(n=1\).*first.*without a verdict")
        self.assertNotIn("unittest/case.py", run.texts["Kit.test_subtest"])
        for test, verdict, kind, message in [
            ("Kit.test_subtest", "failure", "AssertionError", "first"),
            ("Kit.test_body", "error", "ValueError", "second"),
            ("Plain.test_subtest", "failure", "AssertionError", "third"),
        ]:
            result = journal.results[f"test_sample.{test}"]
            first, crash = result.failures
            self.assertEqual(
                [result.verdict.value, first["type"], first["message"], crash["type"]],
                [verdict, kind, message, "torchtestkit.Crash"],
            )


@slow_tier  # The fast tier has causes, shards and excuses one by one.
class TestFourCauses(unittest.TestCase):
    source = """
        def kernel(n, dtype):
            if dtype == torch.bfloat16:
                raise NotImplementedError(f"no kernel for size [{n}, {2 * n}] at {id(object()):#x}")

        class T(DeviceTestCase):
            @dtypes(torch.float32, torch.bfloat16)
            @parametrize("n", range(70))
            def test_a(self, n, dtype): kernel(n, dtype)

            @dtypes(FLOATING)
            @parametrize("n", range(70))
            def test_b(self, n, dtype): kernel(n, dtype)

            @parametrize("causal", [False, True])
            @parametrize("n", range(1, 91))
            def test_c(self, n, causal): self.assertEqual(torch.ones(n) * (1 + n * causal), [1] * n)

            @dtypes(torch.int8, torch.int16, torch.int32)
            @parametrize("n", range(30))
            def test_d(self, n, dtype): torch.full((), 40_000 + n, dtype=dtype)

            @always_compile
            @dtypes(torch.float16, torch.float64)
            @parametrize("n", range(10))
            def test_e(self, n, dtype):
                def kernel(x): return x + (torch.compiler.is_compiling() and dtype == torch.float16)
                self.assertEqual(kernel(torch.zeros(())), 0)
    """

    def test_three_shards_report_four_groups_and_can_be_excused(self):
        env = {"TORCHTESTKIT_COMPILE_BACKEND": "eager", "TORCHTESTKIT_COMPILE_TRIAGE": "0"}
        with Project(self.source) as project:
            for n, runner in enumerate(["unittest", "pytest", "run"], 1):
                shard = {"TORCHTESTKIT_SHARD": f"{n}/3", "TORCHTESTKIT_REPORT": f"out/{n}"}
                project.run(runner, *["--tb=no"] * (runner == "pytest"), env=env | shard)
            status, output = command("report", project.path / "out")
            entries = command("report", project.path / "out", "--known-failures")[1]
            (project.path / "known.toml").write_text(entries)
            excused = project.run(
                "unittest", env=env | {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"}
            )
            rerun = project.command(re.findall("Rerun: (.*)", output)[0])
        self.assertEqual((status, output.split()[:3]), (1, ["FAILED:", "730", "tests"]), output)
        self.assertIn("Failures (300, from 4 causes)", output)
        self.assertEqual(
            re.findall(r"(\d+) tests: (\w+).*\n.*\n +only (.*)", output),
            [
                ("140", "NotImplementedError", "bfloat16"),
                ("90", "AssertionError", "causal=True"),
                ("60", "RuntimeError", "int16 or int8"),
                ("10", "AssertionError", "float16, compiled"),
            ],
            output,
        )
        self.assertIn("NotImplementedError: no kernel", rerun.output)
        self.assertIn("OK (expected failures=300)", excused.output)


class TestShards(unittest.TestCase):
    def test_balance_and_stability(self):
        generator = random.Random(0)
        seconds = {f"t{n}": generator.lognormvariate(0, 1.5) for n in range(500)}
        for timings in ({}, seconds):
            homes = shards.assign(seconds, 4, timings)
            self.assertLessEqual(
                homes.items(), shards.assign(["new", *seconds], 4, timings).items()
            )
        loads = [sum(seconds[test] for test in homes if homes[test] == n) for n in range(4)]
        self.assertLess(max(loads) / min(loads), 1.01)

    @slow_tier
    def test_timings_and_an_empty_shard(self):
        source = """
            class T(TestCase):
                @parametrize("n", range(4))
                def test_it(self, n): time.sleep(n == 0)
        """
        with Project(source) as project:
            project.run("unittest", env=REPORT)
            timed = {"TORCHTESTKIT_TIMINGS": "out", "TORCHTESTKIT_REPORT": "next"}
            first = project.run("unittest", env=timed | {"TORCHTESTKIT_SHARD": "1/2"})
            second = project.run("xdist", env=timed | {"TORCHTESTKIT_SHARD": "2/2"})
            self.assertEqual((list(first.verdicts), len(second.verdicts)), (["T.test_it_n_0"], 3))
            self.assertEqual(command("report", project.path / "next")[0], 0)
            for runner in ("unittest", "run", "pytest"):
                run = project.run(runner, env=timed | {"TORCHTESTKIT_SHARD": "5/5"})
                self.assertEqual((run.status, run.verdicts), (0, {}), run)


class TestKnownFailures(Scenario):
    env = {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"}
    files = {
        "known.toml": """
            [[known]]
            test = "T.test_typed"
            reason = "overflows"
            dtype = ["int8"]
            device = "cpu"
            match = "overflow"

            [[known]]
            test = "test_sample.*.test_stale*"
            reason = "long fixed"

            [[known]]
            test = "*crashes*"
            reason = "segfaults"
            skip = true

            [[known]]
            test = "*RanksCPU*"
            reason = "on this torch"
            torch = ">=2"
        """
    }
    source = """
        class T(DeviceTestCase):
            @dtypes(torch.int8, torch.int16)
            @parametrize("text", ["overflow", "other"])
            def test_typed(self, text): self.fail(text)
            def test_stale(self): pass
            def test_crashes(self): os.abort()

        class Ranks(MultiProcessTestCase):
            def test_it(self): self.assertEqual(self.rank, 0)
    """

    def test_entries_are_strict_rules(self):
        verdicts = {
            f"{t}_cpu_{d}": "failure" for t in ("overflow", "other") for d in ("int8", "int16")
        }
        self.check_all("TCPU.test_typed_text_", verdicts | {"overflow_cpu_int8": "xfail"})
        self.check("TCPU.test_stale_cpu", "failure", "known.toml, line 9", "long fixed")
        self.check("TCPU.test_crashes_cpu", "skip", "segfaults")
        self.check("RanksCPU.test_it_cpu", "xfail")

    def load(self, data):
        with Project() as project:
            (project.path / "k.toml").write_bytes(data)
            return reading.load(project.path / "k.toml")

    def test_files_as_editors_save_them(self):
        text = '[[known]]\r\ntest = "a"\r\nreason = "é"\r\n'
        for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
            self.assertEqual([entry.rule.reason for entry in self.load(data)], ["é"])

    def test_a_malformed_file_names_its_line(self):
        good = '[[known]]\ntest = "a"\nreason = "b"\n'
        for text, hint in [
            (good + 'dtyp = "int8"', 'line 4: dtyp .*Did you mean "dtype"'),
            (good + good + 'dtype = "flaot32"', 'line 7: .*Did you mean "float32"'),
            (good + 'device = "cdua"', 'line 4: .*Did you mean "cuda"'),
            (good + 'compiled = "yes"', "line 4: compiled must be true or false"),
            (good + 'match = "("', "line 4: .*no regular expression"),
            (good + 'torch = "2.9"', "line 4: .*comparison"),
            (good + '[[known]]\ntest = "a"', "line 4: reason is missing"),
            (good + "skip =", "line 4"),
            (good.replace("[[known]]", "\n[known]"), r"line 2: .*\[\[known]]"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(UsageError, f"k.toml.*{hint}"):
                self.load(text.encode())


class TestKnownFailuresThatMatchNothing(unittest.TestCase):
    module = """
        import torch
        from torchtestkit import DeviceTestCase, dtypes

        class T(DeviceTestCase):
            def test_a(self): pass
            def test_b(self): self.fail()
            @dtypes(torch.float16, torch.float32)
            def test_c(self): pass

        class Broken(DeviceTestCase):
            @classmethod
            def setUpClass(cls): raise OSError
            def test_it(self): pass
    """
    stale = ["T.test_gone", "suite.test_x.T.test_gone", "suite.test_deleted.*"]
    others = ["T.test_b", "Broken.test_it", "TCUDA.test_a_cuda", "*.test_a_cpu_compiled"]
    others += ["elsewhere.test_y.T.test_a", "TCPU.test_c_cpu_float16"]

    def check(self, *cases):
        entries = (f'[[known]]\ntest = "{p}"\nreason = "r"\n' for p in self.stale + self.others)
        files = {"known.toml": "".join(entries), "pyproject.toml": "", "elsewhere/test_y.py": ""}
        files |= {"suite/__init__.py": "", "suite/test_x.py": self.module}
        with Project(files=files) as project:
            for n, (runner, arguments, expected) in enumerate(cases):
                env = {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml", "TORCHTESTKIT_REPORT": f"r{n}"}
                env["TORCHTESTKIT_DTYPES"] = "float32"
                project.run(runner, *arguments, env=env)
                output = command("report", project.path / f"r{n}")[1]
                self.assertRegex(output, "^(OK|FAILED): ")
                section = output.partition("match no test")[2].partition("\n\n")[0]
                self.assertEqual(section.split()[1:], expected, (runner, arguments))

    def test_whole_and_partial_runs(self):
        self.check(("unittest", [], self.stale), ("unittest", ["-k", "test_a"], []))

    @slow_tier
    def test_other_ways_to_select(self):
        self.check(
            ("run", [], self.stale),
            ("run", ["--after", "suite.test_x.TCPU.test_a_cpu"], []),
            ("unittest", ["suite.test_x"], self.stale[1:2]),
            ("unittest", ["suite.test_x.T.test_a"], []),
            ("pytest", ["suite/test_x.py::T::test_a"], []),
            ("pytest", ["--ttk-after=suite/test_x.py::TCPU::test_a_cpu"], []),
            ("pytest", ["suite"], self.stale[1:]),
            ("pytest", ["-k", "test_a"], []),
            ("xdist", [], self.stale),
            ("xdist", ["-k", "test_a"], []),
        )


@slow_tier
class TestEnv(unittest.TestCase):
    def test_expectations(self):
        for version, right, wrong in [
            ("2.13.0+cpu", ["stable", "2.13", "2.13.0", ">=2.9"], ["nightly", "2.1", "2.13.1"]),
            ("2.14.0.dev20260101+cu130", ["nightly", "pre", ">=2.14"], ["stable", "2.14"]),
            ("2.14.0a0+git1234567", ["source"], ["nightly", "stable"]),
        ]:
            found = {"torch": version, "channel": environment.channel(version)}
            matching = [each for each in right + wrong if not environment.mismatch(each, found)]
            self.assertEqual(matching, right)

    def test_the_command_and_pytests_header_agree(self):
        env = {"TORCHTESTKIT_SEED": "7"}
        with Project("class T(TestCase):\n    def test_it(self): pass") as project:
            printed = project.command(["-m", "torchtestkit", "env", "--expect", "1.0"], env)
            header = project.run("pytest", env=env).output
        self.assertEqual(printed.status, 1)
        lines = [
            line for line in printed.output.splitlines() if not line.startswith(("Exp", "cuda:"))
        ]
        self.assertEqual(len(lines), 6, printed)
        self.assertIn("TORCHTESTKIT_SEED=7", lines[-1])
        for line in lines:
            self.assertIn(line, header)
