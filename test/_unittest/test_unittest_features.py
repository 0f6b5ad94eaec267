"""What users already write keeps working."""

from test.support import Scenario, by_tier


class TestFeatures(Scenario):
    runners = ("unittest", *by_tier("pytest", "xdist"))
    files = {"pytest.ini": "[pytest]"}
    source = """
        import abc
        import pytest
        from hypothesis import given, strategies as st

        class Abstract(DeviceTestCase):
            __test__ = False
            def test_it(self): self.assertEqual(self.size, 1)

        class Concrete(Abstract):
            size = 1

        class Interface(TestCase, abc.ABC):
            @abc.abstractmethod
            def size(self): ...

            @parametrize("n", [1])
            def test_it(self, n): self.assertEqual(self.size(), n)

        class Implementation(Interface):
            def size(self): return 1

        class Theirs(unittest.TestCase):
            def run(self, result=None):
                self.ran_through_theirs = True
                return super().run(result)

        class Combined(TestCase, Theirs):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)
                self.built = True

            @parametrize("n", [1])
            def test_it(self, n): self.assertTrue(self.ran_through_theirs and self.built)

        class Configurable(DeviceTestCase):
            def __init_subclass__(cls, size=0, **kwargs):
                super().__init_subclass__(**kwargs)
                cls.size = size

        class Configured(Configurable, size=3):
            def test_it(self): self.assertEqual(self.size, 3)

        class SkippedByPytest(TestCase):
            @classmethod
            def setUpClass(cls): pytest.skip("class skipped")
            def test_it(self): log("never")

        class Fixtures(DeviceTestCase):
            @classmethod
            def setUpClass(cls):
                super().setUpClass()
                cls.order = [f"class {cls.__name__} {cls.device} {cls.device_type}"]
                cls.addClassCleanup(lambda: log("order", *cls.order))

            def setUp(self):
                self.order.append(f"setUp {self.dtype}")
                self.addCleanup(self.order.append, "cleanup")

            @dtypes(torch.int8)
            def test_it(self): self.order.append("body")

            def tearDown(self): self.order.append("tearDown")

            @classmethod
            def tearDownClass(cls): cls.order.append("end")

        @dtypes(torch.int8)
        @mock.patch("os.getlogin", return_value="patched")
        @mock.patch.dict(os.environ, PATCHED="1")
        class Patched(DeviceTestCase):
            @mock.patch("os.times")
            @parametrize("n", [1])
            @mock.patch("os.getppid")
            def test_it(self, getppid, times, getlogin, n, device):
                self.assertEqual((os.getppid, os.times), (getppid, times))
                self.assertEqual((os.getlogin(), os.environ["PATCHED"]), ("patched", "1"))

        class PatchedChild(Patched): pass

        class Verdicts(TestCase):
            @unittest.skipIf(True, "why")
            @parametrize("n", [1, 2])
            def test_skip(self, n): self.fail()

            @parametrize("n", [1, 2])
            @unittest.expectedFailure
            def test_expected(self, n): self.assertEqual(n, 2)

            def test_skip_test(self): self.skipTest("why")
            def test_pytest_skip(self): pytest.skip("why")
            def test_pytest_xfail(self): pytest.xfail("why")
            def test_pytest_fail(self): pytest.fail("why")
            def test_exit(self): sys.exit(0)

            def test_subtests(self):
                for n in range(3):
                    with self.subTest(n=n): self.assertEqual(n, 1, f"number {n}")

            def test_sound_subtests(self):
                with self.subTest(n=1): pass

            def test_fails_then_skips(self):
                with self.subTest(): self.fail("first")
                self.skipTest("why")

            def test_skips_then_fails(self):
                self.addCleanup(self.fail, "late")
                self.skipTest("why")

            def test_three_problems(self):
                self.addCleanup(self.fail, "the third")
                self.addCleanup(self.fail, "the second")
                self.fail("the first")

            def test_expecttest(self):
                self.assertExpectedInline("a", '''a''')
                self.assertExpectedRaisesInline(KeyError, lambda: {}[1], '''1''')

            def test_stale_expectation(self): self.assertExpectedInline("a", '''b''')

            @given(st.integers())
            def test_given(self, n): self.assertLess(n, 5)

        @unittest.skip("why")
        class SkippedClass(DeviceTestCase):
            def test_it(self): self.fail()

        class BadClassFixture(DeviceTestCase):
            @classmethod
            def setUpClass(cls): raise OSError("no class fixture")
            def test_it(self): log("never")
    """

    def test_abstract_classes(self):
        self.check_all("Abstract", [])
        self.check_all("Interface", [])
        self.check_all("ConcreteCPU.", ["test_it_cpu"])
        self.check_all("Implementation.", ["test_it_n_1"])

    def test_another_base_class(self):
        self.check("Combined.test_it_n_1", "pass")
        self.check("ConfiguredCPU.test_it_cpu", "pass")

    def test_fixtures(self):
        expected = "class FixturesCPU cpu cpu setUp torch.int8 body tearDown cleanup end"
        self.check_log("order", [expected])

    def test_a_class_fixture_that_fails(self):
        self.check_log("never", [])
        for run in self.runs:
            self.assertIn("no class fixture", run.output)

    def test_mock_patch(self):
        self.check_all("PatchedCPU.", ["test_it_n_1_cpu_int8"])
        self.check_all("PatchedChildCPU.", ["test_it_n_1_cpu_int8"])

    def test_skips(self):
        for name in ("skip_n_1", "skip_n_2", "skip_test", "pytest_skip"):
            self.check(f"Verdicts.test_{name}", "skip", "why")
        self.check("SkippedClassCPU.test_it_cpu", "skip", "why")

    def test_expected_failures(self):
        self.check_all("Verdicts.test_expected_n_", {"1": "xfail", "2": "failure"})
        self.check("Verdicts.test_pytest_xfail", "xfail")

    def test_other_ways_out(self):
        self.check("Verdicts.test_pytest_fail", "failure", "why")
        self.check("Verdicts.test_exit", "error", "SystemExit")

    def test_subtests(self):
        self.check("Verdicts.test_subtests", "failure", "number 0", "number 2", absent=["number 1"])
        self.check("Verdicts.test_sound_subtests", "pass")

    def test_a_failure_beats_a_skip(self):
        self.check("Verdicts.test_fails_then_skips", "failure", "first")
        self.check("Verdicts.test_skips_then_fails", "failure", "late")

    def test_no_problem_is_dropped(self):
        self.check(
            "Verdicts.test_three_problems", "failure", "the first", "the second", "the third"
        )

    def test_expecttest_and_hypothesis(self):
        self.check("Verdicts.test_expecttest", "pass")
        self.check("Verdicts.test_stale_expectation", "failure", "EXPECTTEST_ACCEPT")
        self.check("Verdicts.test_given", "failure", "n=5")


class TestPytestFeatures(Scenario):
    runners = ("pytest",)
    files = {"pytest.ini": "[pytest]\nmarkers = unwanted"}
    arguments = {"pytest": ("-m", "not unwanted")}
    source = """
        import pytest

        class T(DeviceTestCase):
            @pytest.fixture(autouse=True)
            def folder(self, tmp_path):
                self.tmp = tmp_path
                yield
                log("after", getattr(self, "left", None))

            @parametrize("n", [1])
            def test_fixture(self, n):
                self.left = self.tmp.is_dir()

            @pytest.mark.skip(reason="why")
            @parametrize("n", [1])
            def test_skip(self, n): self.fail()

            @parametrize("n", [1])
            @pytest.mark.xfail(raises=KeyError)
            def test_xfail(self, n): {}[n]

            @pytest.mark.xfail
            @devices("cdua")
            def test_misuse(self): pass

            @pytest.mark.unwanted
            @parametrize("n", [1])
            def test_deselected(self, n): self.fail()

        def test_function(): pass
    """

    def test_marks(self):
        expected = {"fixture_n_1_cpu": "pass", "skip_n_1_cpu": "skip", "xfail_n_1_cpu": "xfail"}
        self.check_all("TCPU.test_", expected | {"misuse": "failure"})
        self.check("test_sample.test_function", "pass")

    def test_a_fixture_sees_what_the_test_put_on_self(self):
        self.assertIn("after True", self.runs[0].log)
