"""What the strategies draw, what they shrink to, and how a falsifying example prints."""

import functools
import math
import re
import unittest

import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from test.support import Project, Scenario
from torchtestkit import ALL_DTYPES, FLOAT8, FLOATING, INTEGRAL, UsageError
from torchtestkit.strategies import LAYOUTS, broadcastable_shapes, dtypes, shapes, tensors

QUICK = settings(
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=[HealthCheck.too_slow],
    phases=[Phase.generate, Phase.shrink],
)


def draws(strategy, count=100):
    drawn = []
    settings(QUICK, max_examples=count)(given(strategy)(lambda x: drawn.append(x)))()
    return drawn


def falsify(strategy, is_bad):
    """The shrunk example, and what hypothesis prints for it."""
    seen = []

    @settings(QUICK, max_examples=500)
    @given(strategy)
    def check(x):
        seen.append(x)
        assert not is_bad(x)

    try:
        check()
    except AssertionError as error:
        return seen[-1], "\n".join(error.__notes__)
    raise AssertionError("no falsifying example was found")


def layout_of(x):
    if x.is_contiguous():
        return "offset" if x.storage_offset() else "contiguous"
    if 0 in x.stride():
        return "expanded"
    if x.untyped_storage().nbytes() > x.nbytes:
        return "sliced"
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    is_last = x.dim() in formats and x.is_contiguous(memory_format=formats[x.dim()])
    return "channels_last" if is_last else "transposed"


def numbers_in(drawn):
    return [number for x in drawn for number in x.flatten().tolist()]


def everything_about(x):
    """`repr` tells NaN and the sign of zero apart, as `==` does not."""
    storage = x.detach().as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    values = None if x.is_meta else repr(storage.tolist())
    return values, x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.requires_grad


class TestWhatIsDrawn(unittest.TestCase):
    def test_a_default_run_meets_every_layout_and_odd_shape(self):
        drawn = draws(tensors(), 500)
        self.assertEqual(set(map(layout_of, drawn)), set(LAYOUTS))
        self.assertEqual({x.dim() for x in drawn}, {0, 1, 2, 3, 4, 5})
        self.assertEqual({(x.dtype, x.device.type) for x in drawn}, {(torch.float32, "cpu")})
        self.assertTrue(any(max(x.shape, default=0) > 32 for x in drawn))
        self.assertTrue(0 < sum(not x.numel() for x in drawn) < 150)
        self.assertGreater(sum(bool(x.isfinite().all()) for x in drawn), 250)

    def test_a_layout_that_is_asked_for_is_real(self):
        for layout in LAYOUTS:
            with self.subTest(layout):
                found = set(map(layout_of, draws(tensors(layout=layout), 30)))
                self.assertEqual(found, {layout} | (found & {"channels_last"}))

    def test_each_dtype_reaches_its_extremes(self):
        for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.int64):
            info = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
            numbers = numbers_in(draws(tensors(dtype, 16, layout="contiguous"), 500))
            wanted = {info.min, info.max, 0}
            if dtype.is_floating_point:
                wanted |= {math.inf, -math.inf, info.tiny, info.tiny * info.eps}
                self.assertTrue(any(map(math.isnan, numbers)), dtype)
            self.assertEqual(wanted - set(numbers), set(), dtype)

    def test_bounds_hold_after_rounding(self):
        for dtype in (*FLOATING, *FLOAT8, *INTEGRAL):
            for low, high in ((0.1, 3.3), (-1e-30, 1e30), (11, 100.1)):
                numbers = numbers_in(draws(tensors(dtype, 8, min_value=low, max_value=high), 12))
                self.assertTrue(all(low <= number <= high for number in numbers), (dtype, numbers))

    def test_nan_and_infinity_can_be_turned_off_and_on(self):
        def kinds(**limits):
            numbers = numbers_in(draws(tensors(shape=16, layout="contiguous", **limits), 150))
            return {repr(number) for number in numbers if not math.isfinite(number)}

        self.assertEqual(kinds(allow_nan=False, allow_infinity=False), set())
        self.assertEqual(kinds(min_value=0), {"inf"})
        self.assertEqual(kinds(min_value=0, max_value=1, allow_nan=True), {"nan"})

    def test_elements_fill_a_large_tensor_and_never_the_gaps(self):
        drawn = draws(tensors(torch.half, (200, 300), elements=st.sampled_from([2, 0.5])), 20)
        self.assertEqual({n for x in drawn for n in x.unique().tolist()}, {2, 0.5})

    def test_every_argument_may_be_a_strategy(self):
        strategy = tensors(
            dtypes(torch.int8, torch.half),
            (st.integers(1, 2), 3),
            device=st.sampled_from(["cpu", "meta"]),
            requires_grad=st.booleans(),
        )
        drawn = draws(strategy)
        self.assertEqual({x.shape for x in drawn}, {(1, 3), (2, 3)})
        self.assertEqual({x.device.type for x in drawn}, {"cpu", "meta"})
        self.assertEqual(
            {(x.dtype, x.requires_grad) for x in drawn},
            {(torch.int8, False), (torch.half, False), (torch.half, True)},
        )

    def test_tensors_that_require_grad_are_plain_leaves(self):
        for x in draws(tensors(dtypes(), requires_grad=True), 40):
            self.assertEqual(
                (type(x), vars(x), x.is_leaf, x.requires_grad), (torch.Tensor, {}, 1, 1)
            )

    def test_torchs_defaults_and_generator_play_no_part(self):
        before = torch.get_rng_state()
        with torch.device("meta"):
            self.assertTrue(all(x.is_cpu for x in draws(tensors(torch.bfloat16, max_value=7), 20)))
        self.assertTrue(torch.equal(torch.get_rng_state(), before))

    def test_shapes_keep_to_their_limits(self):
        drawn = draws(shapes(min_dims=1, max_dims=2, min_side=2, max_side=3))
        self.assertEqual(set(drawn), {(2,), (3,), (2, 2), (2, 3), (3, 2), (3, 3)})
        self.assertEqual(set(draws(shapes(max_dims=1, max_side=0))), {(), (0,)})

    def test_broadcastable_shapes_broadcast(self):
        for group in draws(broadcastable_shapes(3)):
            self.assertEqual(len(group), 3)
            torch.broadcast_shapes(*group)
        found = {shape for (shape,) in draws(broadcastable_shapes(1, to=(2, 3)))}
        self.assertEqual(found, {(2, 3), (1, 3), (2, 1), (1, 1), (3,), (1,), ()})

    def test_dtypes(self):
        self.assertEqual(set(draws(dtypes())), set(ALL_DTYPES))
        self.assertEqual(set(draws(dtypes(FLOATING, torch.bool))), {*FLOATING, torch.bool})
        self.assertEqual(set(FLOATING) - set(draws(dtypes(FLOATING, device="mps"))), {torch.double})


class TestShrinking(unittest.TestCase):
    def test_to_a_small_contiguous_tensor(self):
        _, text = falsify(tensors(), lambda x: x.numel() > 1)
        self.assertIn("x=torch.tensor([0.0, 0.0], dtype=torch.float32),", text)

    def test_to_the_one_value_that_matters(self):
        _, text = falsify(tensors(torch.half), lambda x: (x.isfinite() & (x * x).isinf()).any())
        self.assertRegex(text, r"x=torch.tensor\((256|65504).0, dtype=torch.float16\),")

    def test_a_bug_that_needs_a_transposed_input(self):
        def misreads(x):
            is_dense = x.untyped_storage().nbytes() == x.nbytes and 0 not in x.stride()
            return is_dense and not torch.equal(x.as_strided((x.numel(),), (1,)), x.flatten())

        x, _ = falsify(tensors(torch.int32), misreads)
        self.assertEqual((x.shape, x.stride()), ((2, 2), (1, 2)))
        self.assertLessEqual(set(x.flatten().tolist()), {0, 1})


class TestPrinting(unittest.TestCase):
    def test_the_printed_code_rebuilds_the_tensor(self):
        everything = dtypes(ALL_DTYPES, FLOAT8, torch.uint64)
        devices = st.sampled_from(["cpu", "cpu", "cpu", "meta"])
        strategy = tensors(everything, device=devices, requires_grad=st.booleans())
        for x, code in draws(strategy.flatmap(with_its_text), 200):
            self.assertEqual(everything_about(eval(code)), everything_about(x), code)

    def test_in_containers_and_after_a_change_in_place(self):
        @st.composite
        def raised(draw):
            return [draw(tensors(shape=2, layout="offset", allow_nan=False)).fill_(0.1)]

        _, text = falsify(raised(), lambda x: True)
        self.assertIn(
            "[torch.tensor([torch.nan, 0.1, 0.1], dtype=torch.float32).as_strided((2,), (1,), 1)]",
            text,
        )

    def test_other_tensors_print_as_they_did(self):
        _, text = falsify(st.tuples(tensors(), st.just(torch.ones(1))), lambda x: True)
        self.assertRegex(text, r"(?<!torch\.)tensor\(\[1\.\]\)")


def with_its_text(x):
    from hypothesis.control import current_build_context
    from hypothesis.vendor.pretty import RepresentationPrinter

    printer = RepresentationPrinter(context=current_build_context())
    printer.pretty(x)
    return st.just((x, printer.getvalue()))


class TestMisuse(unittest.TestCase):
    def test_at_the_call(self):
        call = functools.partial
        for make, text in [
            (call(tensors, (2, 3)), "Write dtype=torch.float32"),
            (call(tensors, FLOATING), "dtype=dtypes(FLOATING)"),
            (call(tensors, torch.qint8), "cannot draw torch.qint8"),
            (call(tensors, shape=(2, -1)), "is no shape"),
            (call(tensors, shape="2"), "is no shape"),
            (call(tensors, device="gpu"), "names no device"),
            (call(tensors, layout="transpose"), 'Did you mean "transposed"?'),
            (call(tensors, layout=torch.strided), "Known: channels_last"),
            (call(tensors, layout=[]), "Known: channels_last"),
            (call(tensors, shape=5, layout="transposed"), "cannot be transposed"),
            (call(tensors, torch.int32, requires_grad=True), "dtype.is_floating_point"),
            (call(tensors, requires_grad="yes"), "st.booleans()"),
            (call(tensors, elements=[1, 2]), "no strategy"),
            (call(tensors, elements=st.floats(), allow_nan=False), "would ignore"),
            (call(tensors, min_value=math.nan), "finite number"),
            (call(tensors, torch.int8, min_value=0.2, max_value=0.8), "no value between"),
            (call(tensors, torch.half, min_value=1e5), "no value between"),
            (call(shapes, min_dims=3, max_dims=2), "in order"),
            (call(shapes, max_side=-1), "from 0 up"),
            (call(broadcastable_shapes, (3, 4)), "to=(3, 4)"),
            (call(dtypes, "float16"), "such as torch.float16"),
            (call(dtypes, []), "empty group"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(UsageError, re.escape(text)):
                make()

    def test_elements_that_the_dtype_cannot_hold(self):
        for dtype, number in [
            (torch.uint8, -1),
            (torch.int32, 0.5),
            (torch.bool, 2),
            (torch.half, 1e6),
            (torch.float32, 1j),
            (torch.float8_e4m3fn, math.inf),
        ]:
            with self.subTest(dtype), self.assertRaisesRegex(UsageError, "cannot hold"):
                draws(tensors(dtype, 2, elements=st.just(number)), 1)


class TestInAUsersFile(Scenario):
    source = """
        from hypothesis import Phase, given, settings, strategies as st
        from torchtestkit.strategies import tensors

        quick = settings(derandomize=True, phases=[Phase.generate, Phase.shrink], max_examples=300)

        def doubled(x):
            "Takes its input to be contiguous, wherever that stays inside the storage."
            if 0 in x.stride():
                x = x.contiguous()
            return 2 * x.as_strided(x.shape, torch.empty(x.shape).stride())

        class TestDoubled(DeviceTestCase):
            @dtypes(torch.float32, torch.int16)
            @quick
            @given(data=st.data())
            def test_any(self, device, dtype, data):
                x = data.draw(tensors(dtype, device=device))
                self.assertEqual(doubled(x), 2 * x, equal_nan=True)

            @settings(quick, max_examples=30)
            @given(x=tensors(layout=["contiguous", "offset"]))
            def test_contiguous(self, x):
                self.assertEqual(doubled(x), 2 * x, equal_nan=True)
    """

    def test_a_bug_that_needs_a_noncontiguous_input_is_found_and_shrunk(self):
        self.check("TestDoubledCPU.test_contiguous_cpu", "pass")
        for dtype in ("float32", "int16"):
            self.check(name := f"TestDoubledCPU.test_any_cpu_{dtype}", "failure")
            for run in self.runs:
                x = eval(re.search("Draw 1: (.*)", run.texts[name])[1])
                self.assertEqual(x.dtype, getattr(torch, dtype))
                # The least that is sliced, or the least that is transposed.
                self.assertIn((x.shape, x.stride()), [((2,), (2,)), ((2, 2), (1, 2))])


class TestWithoutNumpy(unittest.TestCase):
    def test_tensors_are_drawn(self):
        source = """
            import sys

            class NoNumpy:
                def find_spec(self, name, *rest):
                    if name.partition(".")[0] == "numpy":
                        raise ModuleNotFoundError(name)

            sys.meta_path.insert(0, NoNumpy())
            from hypothesis import find
            from torchtestkit.strategies import dtypes, tensors

            print(find(tensors(dtypes()), lambda x: x.dim() == 2).shape, "numpy" in sys.modules)
        """
        with Project(files={"main.py": source}) as project:
            run = project.command(["main.py"])
        self.assertIn("torch.Size([1, 1]) False", run.output, run)
