"""Which tests exist, and under what ids."""

from test.support import BOTH_RUNNERS, Scenario


class TestIds(Scenario):
    runners = BOTH_RUNNERS
    source = """
        import enum

        class Mode(enum.Enum):
            FAST = 1

        class Stacked(DeviceTestCase):
            @parametrize("a", [1, 2])
            @dtypes(torch.float32, torch.int8)
            @parametrize("b,c", [(0.5, "x y")])
            def test_it(self, c, b, a, dtype, device):
                log("stacked", a, b, c, dtype, device)
                self.assertEqual(self.variant, Variant({"a": a, "b": b, "c": c}, "cpu", dtype))

        class Texts(TestCase):
            @parametrize("v", [None, True, -1, (2, 3), (), Mode.FAST, torch.half, torch.relu, int])
            def test_stable(self, v): pass

            @parametrize("v", [torch.ones(1), lambda: 0, [object()]])
            def test_numbered(self, v): pass

            @parametrize("v", [torch.ones(1), 7], ids=["one é", None])
            def test_listed(self, v): pass

            @parametrize("v", [[1, 2, 3]], ids=len)
            def test_called(self, v): pass

        class Groups(DeviceTestCase):
            @dtypes(FLOATING, LOW_PRECISION, torch.bool, cuda=COMPLEX)
            def test_it(self):
                self.assertEqual(self.make_tensor(2).dtype, self.dtype)

        @parametrize("a", [1, 2])
        @dtypes(torch.float64)
        class OnClass(TestCase):
            @parametrize("b", [3])
            def test_both(self, a, b): pass

            @parametrize("a", [9])
            @dtypes(torch.int8)
            def test_nearer(self, a, dtype): pass

        @dtypes(torch.float32)
        class Floats:
            def test_float(self, dtype): pass

        @dtypes(torch.int64)
        class Integers:
            def test_integer(self, dtype): pass

        class Mixed(Floats, Integers, TestCase): pass

        class ByParameter(DeviceTestCase):
            @parametrize("dtype", [torch.half])
            @parametrize("name,function", {"f": lambda: 0}.items())
            def test_it(self, dtype, name, function):
                self.assertEqual(self.make_tensor(1).dtype, torch.half)

        class Suffix(DeviceTestCase):
            def test_to(self): log("suffix to")
            def test_to_cpu(self): log("suffix to_cpu")
    """

    def test_axes_multiply_and_read_top_to_bottom(self):
        ids = [f"a_{a}_b_0_5_c_x_y_cpu_{dtype}" for a in (1, 2) for dtype in ("float32", "int8")]
        self.check_all("StackedCPU.test_it_", ids)
        calls = [f"{a} 0.5 x y torch.{dtype} cpu" for a in (1, 2) for dtype in ("float32", "int8")]
        self.check_log("stacked", calls)

    def test_values_with_stable_text(self):
        ids = ["None", "True", "_1", "2_3", "empty", "FAST", "float16", "relu", "int"]
        self.check_all("Texts.test_stable_v_", ids)

    def test_other_values_are_numbered_unless_named(self):
        self.check_all("Texts.test_numbered_v_", ["0", "1", "2"])
        self.check_all("Texts.test_listed_v_", ["one__", "7"])
        self.check_all("Texts.test_called_v_", ["3"])

    def test_dtype_groups_may_overlap(self):
        ids = ["float16", "bfloat16", "float32", "float64", "bool"]
        self.check_all("GroupsCPU.test_it_cpu_", ids)

    def test_a_method_replaces_its_class_on_the_same_axis(self):
        ids = ["both_a_1_b_3_float64", "both_a_2_b_3_float64", "nearer_a_9_int8"]
        self.check_all("OnClass.test_", ids)

    def test_each_mixin_keeps_its_own_axis(self):
        self.check_all("Mixed.test_", ["float_float32", "integer_int64"])

    def test_a_parameter_named_dtype_is_the_dtype(self):
        self.check_all("ByParameterCPU.test_it_", ["dtype_float16_name_f_function_0_cpu"])

    def test_an_id_may_equal_the_source_name_of_another_test(self):
        self.check_all("SuffixCPU.test_", ["to_cpu", "to_cpu_cpu"])
        self.check_log("suffix", ["to", "to_cpu"])


class TestNothingVanishes(Scenario):
    """Section A of the design's cases: tests that vanish, or pass without running."""

    runners = BOTH_RUNNERS
    source = """
        import asyncio
        import pytest

        class Mixin:
            @parametrize("n", (n for n in (1, 2)))
            def test_mixed(self, n): pass

        class Base(Mixin, DeviceTestCase):
            @dtypes(d for d in (torch.float32, torch.int64))
            def test_own(self, dtype): pass

        class Child(Base): pass

        class Override(Base):
            test_mixed = None

            @dtypes(torch.int8)
            def test_own(self, dtype):
                super().test_own(dtype=dtype)
                Base.test_own(self, dtype)

        class Elsewhere(DeviceTestCase):
            @devices("cuda")
            @parametrize("n", [1, 2])
            def test_cuda(self, n): log("never")

        class Empty(DeviceTestCase):
            @dtypes()
            def test_dtypes(self): pass

            @parametrize("x", [])
            def test_values(self, x): pass

            @devices()
            def test_devices(self): pass

            @dtypes(cuda=FLOATING)
            def test_no_cpu_dtypes(self): pass

            @unittest.skip("no data")
            @parametrize("x", [])
            def test_skipped_by_unittest(self, x): pass

            @parametrize("x", [])
            @requires(module="no_such_module")
            def test_skipped_by_need(self, x): pass

        class Unrun(TestCase):
            async def test_async(self): pass

            @parametrize("n", [1])
            async def test_marked_async(self, n): pass

            def test_generator(self): yield

            async def test_async_generator(self): yield

            @unittest.expectedFailure
            def test_excused_generator(self): yield

        class Awaited(TestCase, unittest.IsolatedAsyncioTestCase):
            @parametrize("n", [1, 2])
            async def test_it(self, n):
                await asyncio.sleep(0)
                self.assertEqual(n, 1)

        def opaque(test):
            def wrapper(*args, **kwargs):
                return test(*args, **kwargs)
            return wrapper

        class Opaque(TestCase):
            @opaque
            @parametrize("n", [1, 2])
            def test_above(self, n=0): log("never")

            @opaque
            @slow
            def test_above_slow(self): log("never")

            @dtypes(torch.int8, torch.int16)
            @opaque
            def test_below(self, dtype=None): log("below", dtype)

        class Plain(unittest.TestCase):
            @parametrize("n", [1, 2])
            def test_method(self, n=0): log("never")

        @slow
        class PlainClass(unittest.TestCase):
            def test_it(self): log("never")

        @slow
        class MarkedMixin:
            def test_it(self): log("never")

        class UsesMarkedMixin(MarkedMixin, TestCase): pass

        class Foreign(TestCase):
            @pytest.mark.parametrize("n", iter([
                1,
                "1",
                pytest.param(2, id="two", marks=pytest.mark.skip("not yet")),
                pytest.param(3, marks=pytest.mark.skipif(False, reason="never")),
                pytest.param(4, marks=pytest.mark.xfail(raises=AssertionError)),
                pytest.param(5, marks=pytest.mark.xfail(strict=True)),
                pytest.param(6, marks=pytest.mark.xfail),
            ]))
            def test_it(self, n=0): assert n not in (0, 4)

            @pytest.mark.parametrize(["a"], [(1,)], ids=["one"])
            @pytest.mark.parametrize(argnames="b, c", argvalues=[(2, 3)], ids=hex)
            def test_rows(self, a, b, c): assert (a, b, c) == (1, 2, 3)

            @pytest.mark.parametrize("n", [])
            def test_empty(self, n): log("never")

        class Late(TestCase): pass
        Late.test_added = parametrize("n", [1, 2])(lambda self, n: None)
    """

    def test_inherited_and_mixed_in_tests_get_all_variants(self):
        ids = ["mixed_n_1_cpu", "mixed_n_2_cpu", "own_cpu_float32", "own_cpu_int64"]
        self.check_all("BaseCPU.test_", ids)
        self.check_all("ChildCPU.test_", ids)

    def test_an_override_replaces_all_inherited_variants_and_may_call_them(self):
        self.check_all("OverrideCPU.test_", ["own_cpu_int8"])

    def test_templates_do_not_run(self):
        self.check_all("Base.", [])

    def test_an_absent_device_is_one_visible_skip(self):
        self.check_all("ElsewhereCPU.", {"test_cuda": "skip"})
        self.check("ElsewhereCPU.test_cuda", "skip", "runs on cuda alone")

    def test_an_empty_axis_is_an_error(self):
        for name in ("dtypes", "values", "devices", "no_cpu_dtypes"):
            self.check(f"EmptyCPU.test_{name}", "error", f"Empty.test_{name}", "axis is empty")

    def test_an_empty_axis_is_one_skip_if_skipped_anyway(self):
        self.check_all("EmptyCPU.test_skipped_by_", {"unittest": "skip", "need": "skip"})

    def test_coroutines_and_generators_never_pass_unrun(self):
        self.check("Unrun.test_async", "error", "IsolatedAsyncioTestCase")
        self.check("Unrun.test_marked_async_n_1", "error", "IsolatedAsyncioTestCase")
        for name in ("generator", "async_generator", "excused_generator"):
            self.check(f"Unrun.test_{name}", "error", "a generator is not run")

    def test_coroutines_run_where_the_class_can_await(self):
        self.check_all("Awaited.test_it_n_", {"1": "pass", "2": "failure"})

    def test_a_decorator_without_wraps(self):
        self.check("Opaque.test_above", "error", "@parametrize", "functools.wraps")
        self.check("Opaque.test_above_slow", "error", "@slow", "functools.wraps")
        self.check_log("below", ["torch.int8", "torch.int16"])

    def test_a_mark_outside_the_kit_says_what_to_derive_from(self):
        self.check("Plain.test_method", "error", "torchtestkit.TestCase")
        self.check("PlainClass.test_it", "error", "torchtestkit.TestCase")

    def test_a_marked_mixin_works_in_a_kit_class(self):
        self.check("UsesMarkedMixin.test_it", "skip", "is slow")

    def test_pytests_parametrize_means_the_same_under_every_runner(self):
        verdicts = dict.fromkeys(["1_0", "1_1", "3", "6"], "pass")
        self.check_all(
            "Foreign.test_it_n_", verdicts | {"two": "skip", "4": "xfail", "5": "failure"}
        )
        self.check("Foreign.test_rows_a_one_b_c_0x2_0x3", "pass")
        self.check("Foreign.test_empty", "skip", "has no values for n")

    def test_a_test_added_after_the_class_statement(self):
        self.check_all("Late.test_added_n_", ["1", "2"])

    def test_no_refused_body_ran(self):
        self.check_log("never", [])
