import codecs
import unittest

from test.support import Project, Scenario, by_tier, run_all
from torchtestkit import UsageError
from torchtestkit._settings import SWITCHES, Settings
from torchtestkit._settings.sources import load


def from_variables(**environ):
    return load({}, environ, ())


def from_file(data, flags=None, **environ):
    with Project(files={"deep/er/x": "", "deep/pyproject.toml": "[project]"}) as project:
        (project.path / "pyproject.toml").write_bytes(data)
        return load(flags or {}, environ, [project.path / "deep/er"])


class TestSources(unittest.TestCase):
    def test_every_switch_is_a_field(self):
        self.assertEqual({s.name for s in SWITCHES}, vars(Settings()).keys() - {"rerun_variables"})

    def test_booleans(self):
        for text, value in {"true": True, "YES": True, " On ": True, "0": False, "": False}.items():
            for variable in ("PYTORCH_TEST_WITH_SLOW", "RUN_SLOW"):
                self.assertIs(from_variables(**{variable: text}).slow, value, text)
        self.assertTrue(from_variables(PYTORCH_TEST_WITH_SLOW="", RUN_SLOW="1").slow)
        self.assertFalse(from_variables(PYTORCH_TEST_WITH_SLOW="0", RUN_SLOW="1").slow)

    def test_bad_values_and_names_show_the_choices(self):
        for variable, text, hint in [
            ("PYTORCH_TEST_WITH_SLOW", "maybe", "1, true, yes, on"),
            ("TORCHTESTKIT_COMPILE", "bth", 'Did you mean "both"'),
            ("TORCHTESTKIT_COMPLIE", "both", 'Did you mean "TORCHTESTKIT_COMPILE"'),
            ("TORCHTESTKIT_SEED", "1.5", "integer"),
            ("TORCHTESTKIT_SEED", str(2**64), "64 bits"),
            ("TORCHTESTKIT_TIMEOUT", "nan", "positive"),
            ("TORCHTESTKIT_TIMEOUT", "0", "positive"),
            ("TORCHTESTKIT_COMPILE_PATHS", "tset", "does not exist"),
            ("TORCHTESTKIT_COMPILE_DYNAMIC", "atuo", 'Did you mean "auto"'),
            ("PYTORCH_TEST_WITH_DYNAMO", "maybe", "not a boolean"),
            ("TORCHTESTKIT_DEVICES", ",", "names nothing"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(UsageError, f"{variable}.*{hint}"):
                from_variables(**{variable: text})

    def test_flag_beats_variable_beats_file(self):
        file = b"[tool.torchtestkit]\nseed = 1\ntimeout = 1\nslow = true\ndevices = ['cpu', 'cuda']"
        found = from_file(file, {"seed": "3"}, TORCHTESTKIT_SEED="2", TORCHTESTKIT_TIMEOUT="2")
        self.assertEqual((found.seed, found.timeout, found.slow), (3, 2, True))
        self.assertEqual(found.devices, ("cpu", "cuda"))

    def test_pytorchs_own_switches_mean_only(self):
        dynamo, inductor = "PYTORCH_TEST_WITH_DYNAMO", "PYTORCH_TEST_WITH_INDUCTOR"
        for environ, expected in [
            ({dynamo: "1"}, ("only", "eager")),
            ({dynamo: "1", inductor: "true"}, ("only", "inductor")),
            ({dynamo: "1", "TORCHTESTKIT_COMPILE": "both"}, ("both", "eager")),
            ({dynamo: "0"}, ("off", "aot_eager")),
        ]:
            found = from_file(b"[tool.torchtestkit]\ncompile-backend = 'aot_eager'", **environ)
            self.assertEqual((found.compile, found.compile_backend), expected)

    def test_paths_in_a_file_are_relative_to_it(self):
        found = from_file(b"[tool.torchtestkit]\ncompile-paths = ['deep/er', 'deep/er/x']")
        self.assertEqual([path[-4:] for path in found.compile_paths], ["p/er", "er/x"])

    def test_files_as_editors_save_them(self):
        text = "[tool.torchtestkit]\r\ncompile_backend = 'eager'  # é\r\n"
        for data in (text.encode(), codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
            self.assertEqual(from_file(data).compile_backend, "eager")

    def test_bad_files(self):
        for data, hint in [
            (b"[tool.torchtestkit]\ncomplie = 'both'", 'Did you mean "compile"'),
            (b"[tool.torchtestkit]\ncompile = true", "off, only"),
            (b"[tool.torchtestkit]\ndevices = []", "no value"),
            (b"[tool.torchtestkit]\nskip-fast = true\nskip_fast = false", "twice"),
            (b"[tool.torchtestkit]\nseed =", "not valid TOML"),
            (b"[tool]\ntorchtestkit = 1", "must be a table"),
        ]:
            with self.subTest(data), self.assertRaisesRegex(UsageError, f"pyproject.toml.*{hint}"):
                from_file(data)

    def test_a_rerun_sets_what_the_file_does_not(self):
        file = b"[tool.torchtestkit]\ncompile = 'both'\nslow = true\nseed = 'random'"
        found = from_file(file, RUN_SLOW="no", TORCHTESTKIT_COMPILE="both")
        expected = {"PYTORCH_TEST_WITH_SLOW": "0", "TORCHTESTKIT_SEED": str(found.seed)}
        self.assertEqual(found.rerun_variables, expected)


SPEEDS = """
    class T(TestCase):
        def setUp(self): pass  # No super().

        def test_fast(self): pass

        @slow
        def test_slow(self): pass
"""


class TestSlow(unittest.TestCase):
    def test_the_variable(self):
        cases = by_tier(("YES", "pass"), ("true", "pass")) + by_tier(("0", "skip"), ("", "skip"))
        for text, verdict in cases:
            for run in run_all(SPEEDS, env={"PYTORCH_TEST_WITH_SLOW": text}):
                self.assertEqual(run.verdicts, {"T.test_fast": "pass", "T.test_slow": verdict}, run)


class TestSkipFastFromFile(Scenario):
    source = SPEEDS
    files = {"pyproject.toml": "[tool.torchtestkit]\nskip-fast = true"}

    def test_only_slow_tests_run(self):
        self.check_all("T.test_", {"fast": "skip", "slow": "pass"})


class TestFlags(Scenario):
    source = SPEEDS
    env = {"PYTORCH_TEST_WITH_SLOW": "0", "PYTORCH_TEST_SKIP_FAST": "1"}
    runners = by_tier("pytest", "xdist")
    arguments = dict.fromkeys(runners, ("--ttk-skip-fast=no", "--ttk-slow", "test_sample.py"))

    def test_they_beat_variables_and_leave_paths_alone(self):
        self.check_all("T.test_", ["fast", "slow"])


class TestBadSwitchesEndTheRun(unittest.TestCase):
    def test_under_each_runner(self):
        for variable, text, hint in [
            ("PYTORCH_TEST_WITH_SLOW", "maybe", "is not a boolean"),
            ("TORCHTESTKIT_DEVICES", "cdua", 'Did you mean "cuda"?'),
            ("TORCHTESTKIT_DEVICES", "cpu,xpu", "finds no such device"),
        ]:
            for run in run_all(SPEEDS, env={variable: text}):
                self.assertNotEqual(run.status, 0, run)
                self.assertIn(hint, run.output)
                self.assertNotIn("pass", run.verdicts.values())
