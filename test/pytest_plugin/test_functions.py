"""The kit's marks work on pytest's functions, and pytest's style works on the kit's classes."""

from test.pytest_plugin.support import UnderPytest, sample


class TestMarks(UnderPytest):
    env = {"TORCHTESTKIT_COMPILE_BACKEND": "eager", "TORCHTESTKIT_STRICT_STATE": "1"}
    files = {"test_x.py": sample("marked.py")}

    def test_axes_and_rules(self):
        verdicts = {"float32]": "pass", "float64]": "skip", "int64]": "xfail"}
        self.check_all("test_x.test_axes[cpu_", verdicts)
        self.check("test_x.test_elsewhere", "skip", "runs on cuda alone")
        self.check("test_x.test_slow", "skip", "is slow")
        self.check("test_x.test_requires", "skip", "no_such_module")
        self.check("test_x.test_stale", "failure", "The test passed, but @xfail")
        self.check("test_x.test_timeout", "failure", "timeout of 0.2 s")
        self.check_all("test_x.test_always", ["", "[compiled]"])
        self.check("test_x.test_property[float32]", "pass")
        self.check_log("never", [])

    def test_the_two_kinds_of_parameters_combine(self):
        self.check_all("test_x.test_both_kinds", ["[1-b_3]", "[2-b_3]"])
        self.check_log("both", ["1 3", "2 3"])
        verdicts = {"1-dtype0]": "skip", "1-dtype1]": "pass", "2-dtype2]": "xfail"}
        self.check_all("test_x.test_rules_see_pytests_values[", verdicts)

    def test_plain_classes(self):
        self.check_all("TestPlain.test_", ["method[float16]", "method[float32]", "own[int8]"])
        self.check_log("method", ["torch.float16", "torch.float32", "torch.int8"])
        self.check_all("TestNested.test_inner", ["[float16]", "[float32]"])

    def test_a_projects_device_keeps_its_meaning(self):
        for name in ("unmarked", "no_word_of_devices"):
            self.check_all(f"test_x.test_{name}", ["[theirs]", "[also theirs]"])

    def test_misuse(self):
        self.check("test_x.test_misspelt", "error", 'Did you mean "cuda"?')
        self.check("test_x.test_twice[dtype0]", "error", '"dtype" would be passed twice')
        self.check("test_x.test_generator", "error", "a generator is not run")
        self.check("test_x.test_calls_another", "pass")

    def test_pytests_xfail_excuses_no_misuse_or_timeout_around_the_call(self):
        self.check("test_x.test_misspelt_under_xfail", "error", 'Did you mean "cuda"?')
        for phase in ("setup", "teardown"):
            self.check(f"test_x.test_late_under_xfail[{phase}]", "error", "timeout of 0.2 s")

    def test_assertions_need_no_self(self):
        self.check("test_x.test_tolerance", "pass")
        self.check("test_x.test_assertion_with_no_mark", "failure", "1 of 2 elements differ")
        self.check("test_x.test_could_not_check", "skip", "leaks were not checked")
        self.check_log("went on", [""])

    def test_a_kit_class_takes_fixtures_and_parameters(self):
        verdicts = {f"1_cpu[{tens}]": "pass" for tens in (10, 20)}
        verdicts |= {f"two_cpu[{tens}]": "xfail" for tens in (10, 20)}
        self.check_all("TestKitCPU.test_fixtures_n_", verdicts)
        self.check_log("kit", [f"cpu {n} {tens} True" for n in (2, 4) for tens in (10, 20)])
        self.check("TestKitToo.test_decorated", "pass")
        self.check("TestKitToo.test_indirect[30]", "pass")
        self.check("TestKitToo.test_subtests", "failure", "(n=2)")

    def test_an_argument_that_is_no_fixture(self):
        self.check("TestKitToo.test_no_such_fixture", "error", 'supplies its argument "nowhere"')
