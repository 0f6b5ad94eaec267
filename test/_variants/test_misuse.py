"""Each misuse is an error of that test alone, which names it and shows the right spelling."""

import textwrap
import unittest

import torchtestkit
from test.support import ABSENT, BOTH_RUNNERS, Scenario

# A test's decorators, its parameters after self, and what the error must say.
MISUSES = [
    ('@devices("cdua")', "", 'Did you mean "cuda"? Known: cpu, cuda, mps, sim, xpu.'),
    ('@devices("cuda:0")', "", 'Did you mean "cuda"?'),
    ('@devices("gpu")', "", 'Did you mean "cuda"?'),
    ("@dtypes(torch.half, cdua=FLOATING)", "", 'Did you mean "cuda"?'),
    ('@skip("x", device="gpu")', "", "names no device type"),
    ('@skip("x", dytpe=torch.half)', "", 'Did you mean "dtype"?'),
    ('@skip("x", when=True)', "", "when=lambda variant"),
    ('@skip("x", torch="2.9")', "", '">=2.9"'),
    ('@skip(device="cpu")', "", "reason"),
    ('@skip(True, "why")', "", "called wrongly"),
    ('@xfail("x", raises="ValueError")', "", "no exception class"),
    ('@xfail("x", match="(")', "", "no regular expression"),
    ('@dtypes("bfloat16")', "", "torch.bfloat16"),
    ("@dtypes(float)", "", "no dtype"),
    ("@dtypes(torch.half)\n@dtypes(torch.int8)", "", "Keep one"),
    ('@always_compile\n@never_compile("x")', "", "contradict"),
    ('@parametrize("x", ["a b", "a_b"])', "x", "ids=[...]"),
    ('@parametrize("x", [1, 1])', "x", "both get the id"),
    ('@parametrize("width", [1])', "widht", '"width", which the signature (self, widht) lacks'),
    ('@parametrize("x", [1])\n@parametrize("x", [2])', "x", "twice"),
    ('@parametrize("device", ["cpu"])', "device", "@devices"),
    ('@parametrize("x", "abc")', "x", "needs a list"),
    ('@parametrize("x,y", [1, 2])', "x, y", "needs 2 values"),
    ('@parametrize("x", [1, 2], ids=["a"])', "x", "needs 2 ids"),
    ('@parametrize("x", {object(), object()})', "x", "Write a list"),
    ('@parametrize("x", iter(int, 1))', "x", "more than 1,000,000 values"),
    (
        '@parametrize("x", range(10**6))\n@parametrize("y", range(10**9))\n@dtypes(FLOATING)',
        "x, y",
        "x (1,000,000) x y (1,000,000,000) x dtype (4)",
    ),
    ('@parametrize("x", [1], ids=lambda a, b: a)', "x", "ids= raised TypeError"),
    ('@skip("x", dtype=None)', "", "no dtype"),
    ("@world_sizes(2)", "", "needs a MultiProcessTestCase"),
    ("@world_sizes(0)", "", "not a positive integer"),
    ("@timeout(0)", "", "more than 0 seconds"),
    ("@tolerance(atol=-1)", "", "from 0 up"),
    ("@tolerance(dtype=torch.half)", "", "needs atol="),
    ("@requires()", "", "names no need"),
    ("@requires(gpus=2)", "", "device_count"),
    ('@requires(memory="lots")', "", '"8GB"'),
    ("@requires(capability=8.0)", "", "(8, 0)"),
]
if "pytest" not in ABSENT:
    MISUSES.append(
        ('@parametrize("x", [__import__("pytest").param(1)])', "x", "takes no pytest.param")
    )
    MISUSES.append(('@__import__("pytest").mark.parametrize("x,y", [1])', "x, y", "needs 2 values"))


class TestMisusedMarks(Scenario):
    runners = BOTH_RUNNERS
    source = "class T(DeviceTestCase):\n    def test_sound(self): pass\n" + "".join(
        textwrap.indent(f"{marks}\ndef test_{n}(self, {parameters}): pass\n", "    ")
        for n, (marks, parameters, _) in enumerate(MISUSES)
    )
    source += textwrap.dedent("""
        class Plain(TestCase):
            @devices("cpu")
            def test_devices(self): pass

            def test_argument(self, device): pass

            @parametrize("b", [1])
            def test_a(self, b): pass

            def test_a_b_1(self): pass

            def test_dtype(self, dtype): pass

            def test_fixture(self, tmp_path): pass

        class Nameless(DeviceTestCase):
            def runTest(self): pass

        class Ranks(MultiProcessTestCase):
            world_size = "2"
            def test_it(self): pass
    """)

    def test_each_names_its_test_and_the_fix(self):
        for n, (marks, _, text) in enumerate(MISUSES):
            with self.subTest(marks):
                self.check(f"TCPU.test_{n}", "error", f"UsageError: T.test_{n}: ", text)

    def test_the_rest_of_the_class_runs(self):
        self.check("TCPU.test_sound_cpu", "pass")

    def test_devices_need_a_device_class(self):
        self.check("Plain.test_devices", "error", "DeviceTestCase")
        self.check("Plain.test_argument", "error", "DeviceTestCase")

    def test_an_argument_that_nothing_supplies(self):
        self.check("Plain.test_dtype", "error", "Plain.test_dtype: ", "Add @dtypes")
        self.assertEqual(self.under("unittest").verdicts["Plain.test_fixture"], "error")
        self.assertIn("only pytest can supply", self.under("unittest").texts["Plain.test_fixture"])
        self.assertEqual(self.under("pytest").verdicts["Plain.test_fixture"], "pass")

    def test_two_tests_with_one_id(self):
        self.check("Plain.test_a_b_1", "error", "test_a_b_1", "Rename one")
        self.check("Plain.test_a", "error", "Rename one")

    def test_run_test_cannot_have_variants(self):
        self.check("NamelessCPU.runTest", "error", 'starts with "test"')

    def test_a_bad_world_size(self):
        self.check("RanksCPU.test_it", "error", "world_size", "not a positive integer")


class TestMisuseAtDefinition(unittest.TestCase):
    def test_a_mark_without_its_arguments_cannot_swallow_a_test_or_class(self):
        for mark in ("skip", "xfail", "never_compile", "dtypes", "devices", "timeout", "requires"):
            for target in (self.test_a_device_attribute.__func__, type(self)):
                with (
                    self.subTest(mark),
                    self.assertRaisesRegex(torchtestkit.UsageError, "needs arg"),
                ):
                    getattr(torchtestkit, mark)(target)

    def test_a_device_attribute(self):
        with self.assertRaisesRegex(torchtestkit.UsageError, "@devices"):
            type("T", (torchtestkit.DeviceTestCase,), {"device": "cuda", "__module__": "none"})

    def test_a_mark_on_something_else(self):
        with self.assertRaisesRegex(torchtestkit.UsageError, "method or class"):
            torchtestkit.slow("because")
        with self.assertRaisesRegex(torchtestkit.UsageError, "Derive"):
            torchtestkit.slow(type("NoTests", (), {}))
