"""`report` and `compare`, on journals whose content is known."""

import re
import shutil

from test._ci.journals import WithJournals, failed, passed, skipped
from test.support import ROOT, Project, needs

HOSTILE = "</script><img src=x onerror=alert(1)> ``` ]]> & \x00\x1b[31m é 日本 \ud800"


class TestMerging(WithJournals):
    def test_a_rerun_replaces_what_it_repeats_and_nothing_else(self):
        self.write("a", {"t.a": failed(), "t.b": failed(), "t.c": passed()})
        self.write("a", {"t.a": passed()})
        self.check(
            ["report", self.root], 1, "3 tests (2 passed, 1 in error)", "run again (1)\n  t.a"
        )

    def test_another_folder_or_job_never_hides_a_failure(self):
        self.write("a", {"t.a": failed()})
        self.write("b", {"t.a": passed()})
        self.write("a", {"t.a": passed()}, torch="2.9.0")
        self.check(["report", self.root], 1, "3 tests", "only torch 2.13.0")

    def test_a_copy_counts_once(self):
        path = self.write("a", {"t.a": passed()})
        shutil.copytree(path.parent, self.root / "copy")
        self.check(["report", self.root, path], 0, "OK: 1 test ")

    def test_an_import_error_goes_once_its_module_has_run(self):
        self.write("a", {"unit.mod": failed(scope="unit.mod"), "other.T.a": passed()})
        self.write("a", {"other.T.a": passed(), "examples.unit.mod.T.a": passed()})
        self.check(["report", self.root], 1)
        self.write("a", {"unit.mod.T.a": passed()})
        self.check(["report", self.root], 0, "3 tests", "run again (1)\n  unit.mod")

    def test_a_teardown_or_a_crash_at_exit_stands_until_its_own_tests_have_run_again(self):
        for folder, scope in (("a", "m.T"), ("b", "")):
            self.write(folder, {"m.T.a": passed(), "the end": failed(scope=scope)})
            self.write(folder, {"m.T.b": passed()})
            self.check(["report", self.root / folder], 1)
            self.write(folder, {"m.T.a": passed()})
            self.check(["report", self.root / folder], 0)

    def test_a_crash_at_import_stands_until_the_same_call_is_made_again(self):
        self.write("a", {"loading": failed(scope="")}, torch=None, arguments=["unit"])
        self.write("a", {"examples.a": passed()}, arguments=["examples"])
        self.check(["report", self.root], 1)
        self.write("a", {"unit.a": passed()}, arguments=["unit"])
        self.check(["report", self.root], 0)

    def test_a_skip_replaces_no_failure(self):
        self.write("a", {"t.a": failed()})
        self.write("a", {"t.a": skipped()})
        self.check(["report", self.root], 1, "(1 in error)")

    def test_another_suite_does_not_stand_in_for_a_shard(self):
        self.write("a", {"unit.a": passed()}, shard=[1, 2], split="unit")
        for n in (1, 2):
            self.write("a", {f"examples.{n}": passed()}, shard=[n, 2], split="examples")
        self.check(["report", self.root], 1, "shard 2/2 is missing")

    def test_an_unfinished_run_is_never_green_until_it_is_made_up_for(self):
        self.write("a", {"t.a": passed()}, plan=["t.b", "t.c"], end=False)
        self.write("a", {"t.b": passed()})
        self.check(["report", self.root], 1, "INCOMPLETE", "1 test did not start")
        self.write("a", {"t.c": passed()})
        self.check(["report", self.root], 0, "OK: 3 tests")

    def test_no_tests_is_not_green(self):
        self.write("a", {})
        self.check(["report", self.root], 1, "No test ran")

    def test_shards(self):
        self.write("1", {"t.a": passed()}, shard=[1, 2], split="x")
        self.check(["report", self.root], 1, "shard 2/2 is missing")
        self.write("2", {"t.b": passed()}, shard=[2, 2], split="y")
        self.check(["report", self.root], 1, "split the tests differently")
        self.write("2", {"t.b": passed()}, shard=[2, 2], split="x")
        self.check(["report", self.root], 0)

    def test_missing_shards_are_given_as_ranges(self):
        for n in (1, 6, 8):
            self.write("a", {f"t.{n}": passed()}, shard=[n, 100], split="x")
        self.check(["report", self.root], 1, "shards 2-5, 7, 9-100 of 100 are missing.")

    def test_a_known_failure_is_unmatched_only_if_its_test_would_have_been_seen(self):
        due = {"T.used": "", "T.gone": "", "m.T.gone": "m", "unentered.T.a": "unentered"}
        self.write("a", {"m.T.a": passed()}, due=due, shard=[1, 2], split="x")
        self.check(["report", self.root], 1, absent=["match no test"])
        self.write("a", {"m.T.used": skipped() | {"known": ["T.used"]}}, shard=[2, 2], split="x")
        self.check(["report", self.root], 0, "match no test (2)\n  T.gone\n  m.T.gone\n")
        self.write("b", {"optional": skipped() | {"scope": "optional"}})
        self.check(["report", self.root], 0, "match no test (1)\n  m.T.gone\n")

    def test_skips_and_tests_that_never_ran(self):
        self.write("a", {"t.a": skipped("no GPU"), "t.b": skipped("no GPU"), "t.c": passed(9)})
        self.write("b", {"t.a": passed(), "t.b": skipped("slow")}, torch="2.9.0")
        texts = "2  no GPU", "Ran in none of the jobs (1)\n  t.b", "Slowest\n      9.000 s  t.c"
        self.check(["report", self.root], 0, *texts)

    def test_numbers_and_ranks_do_not_tell_causes_apart(self):
        messages = ["rank 1: [3, 4] at 0x7f is -1e-05", "ranks 0, 2-3: [5] at 0xab is nan", "other"]
        self.write("a", {f"t.{n}": failed(message) for n, message in enumerate(messages)})
        self.check(
            ["report", self.root], 1, "from 2 causes", "2 tests: ValueError: [#] at # is #\n"
        )

    def test_an_operators_cause_is_what_failed_and_not_the_sample(self):
        samples = ["1 of 2, Sample(float32[3])", "2 of 2, Sample(float32[]).named('empty')"]
        results = {f"t.{n}": failed(f"sample {s}\nit changes args") for n, s in enumerate(samples)}
        self.write("a", results)
        self.check(["report", self.root], 1, "2 tests: ValueError: it changes args\n")

    def test_the_digits_of_a_layer_or_a_dtype_do(self):
        messages = [
            f"{name} float16[{n}] in buf{n}" for name in ("Conv2d", "Conv3d") for n in (1, 2)
        ]
        self.write("a", {f"t.{n}": failed(message) for n, message in enumerate(messages)})
        self.check(["report", self.root], 1, "2 tests: ValueError: Conv3d float16[#] in buf#\n")


class TestFiles(WithJournals):
    def test_a_torn_last_line_is_tolerated_wherever_it_tears(self):
        path = self.write("a", {"t.a": passed()})
        whole = path.read_bytes()
        for size in range(len(whole) - 1):
            path.write_bytes(whole[:size])
            self.check(["report", self.root], 1, "INCOMPLETE")

    def test_other_damage_is_a_clear_error(self):
        path = self.write("a", {"t.a": passed()})
        whole = path.read_text()
        for text, hint in [
            (whole.replace('"version":1', '"version":2'), "version 2 of the format"),
            (whole.replace('"plan"', "plan"), "line 3: this record is damaged"),
            (whole.replace('"pass"', '"fine"'), "line 4: this record is damaged"),
            ('{"loss": 1}\n', "not a journal"),
            ("hello", "not a journal"),
        ]:
            path.write_text(text)
            self.check(["report", self.root], 2, path.name, hint)
        path.unlink()
        self.check(["report", self.root], 2, "holds no journal")
        self.check(["report", self.root / "typo"], 2, "does not exist")

    def test_a_stored_journal_of_version_1_opens_whole(self):
        stored = ROOT / "test/reports/version_1.jsonl"
        self.check(
            ["report", stored], 1, "10 tests (3 passed, 2 failed, 3 in error, 1 failed as ex"
        )


class TestFormats(WithJournals):
    def setUp(self):
        super().setUp()
        variants = {
            f"m.TCPU.test_n_1_cpu_{dtype}": fields
            | {"source": "T.test", "variant": {"device": "cpu", "dtype": dtype}}
            for dtype, fields in {"int8": passed(), "float16": failed(HOSTILE)}.items()
        }
        self.write("a", variants | {"m.U.test[a.b<]": skipped(HOSTILE)}, plan=["m.U.lost"])

    def test_a_terminal_gets_no_control_characters(self):
        self.check(["report", self.root], 1, r"\x00\x1b[31m é 日本", absent=["\x1b"])

    def test_markdown_keeps_users_text_in_fences(self):
        output = self.check(["report", "--markdown", self.root], 1, "````text")
        outside = re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", output)
        self.assertEqual([line for line in outside.split("\n") if line and line[0] != "#"], [])

    @needs("junitparser")
    def test_junit_is_read_back_by_another_parser(self):
        import junitparser

        self.check(["report", self.root, "--junit", self.root / "new/j.xml"], 1)
        suites = junitparser.JUnitXml.fromfile(str(self.root / "new/j.xml"))
        cases = {case.name: case.result for suite in suites for case in suite}
        self.assertEqual((suites.tests, suites.errors, suites.skipped), (4, 2, 1))
        spelt = "</script><img src=x onerror=alert(1)> ``` ]]> & \\x00\\x1b[31m é 日本 \\ud800"
        (error,), (skip,) = cases["test_n_1_cpu_float16"], cases["test[a.b<]"]
        self.assertEqual([error.message, error.text, skip.message], [spelt] * 3)
        self.assertIn("did not start", cases["gap 1"][0].message)

    def test_the_page_holds_users_text_only_as_json(self):
        self.check(["report", self.root, "--html", self.root / "r.html"], 1)
        page = (self.root / "r.html").read_text("utf-8")
        self.assertEqual((page.count("</script>"), page.count("<img")), (2, 0))

    def test_no_command_that_reads_imports_torch(self):
        with Project(files={"torch.py": "raise SystemExit('imported torch')"}) as project:
            for arguments in (["report", "--html", "r.html"], ["compare", str(self.root)]):
                run = project.command(["-m", "torchtestkit", *arguments, str(self.root)])
                self.assertIn("did not start", run.output)


class TestCompare(WithJournals):
    def compare(self, status, *texts, options=()):
        self.check(["compare", self.root / "base", self.root / "head", *options], status, *texts)

    def test_every_kind_of_change(self):
        base = {"breaks": passed(), "fixed": failed(), "hidden": failed(), "stays": failed()}
        head = {"breaks": failed(), "fixed": passed(), "hidden": skipped(), "stays": failed()}
        self.write("base", base | {"gone": passed()})
        self.write("head", head | {"added": passed()}, torch="2.14.0.dev1")
        self.compare(
            1,
            "New failures (1, from 1 cause)",
            "Fixed (1)\n  fixed",
            "skipped or gone (1)\n  hidden",
            "Still failing (1)\n  stays",
            "New tests (1)\n  added",
            "Vanished tests (1)\n  gone",
            "torch: 2.13.0 -> 2.14.0.dev1",
        )

    def test_old_failures_are_no_fault_but_a_gap_is(self):
        self.write("base", {"a": failed()})
        self.write("head", {"a": failed()})
        self.compare(0, "OK")
        self.write("head", {}, plan=["b"])
        self.compare(1, "FAILED: incomplete")

    def test_time(self):
        self.write("base", {"slower": passed(1), "noisy": passed(0.01), "long": passed(100)})
        self.write("head", {"slower": passed(2), "noisy": passed(0.1), "long": passed(101)})
        self.compare(0, "under 0.25 s or 10% is noise", "Slower or faster (1)", "2.00x  slower")
        self.compare(0, options=["--max-slowdown", "2.5"])
        self.compare(1, "slowing down (1)\n  slower", options=["--max-slowdown", "50%"])
        self.compare(2, "Write 1.5", options=["--max-slowdown", "0.2"])
