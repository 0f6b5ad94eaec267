"""Which tests are skipped before they start, and whether their class's fixtures run."""

import unittest

import torch

import torchtestkit as kit
from test._execution.support import Accelerator, machine, run
from torchtestkit._execution import gate
from torchtestkit._variants.case import Case, Source
from torchtestkit._variants.variant import Variant

ABSENT = "a_module_that_nobody_has"


def gated(*marks, on_class=lambda cls: cls, base=kit.TestCase, gpu=None, **switches):
    """The verdicts of a test with these marks, and whether `setUpClass` ran."""
    set_up = []

    def test_it(self, **variant): ...

    for mark in reversed(marks):
        test_it = mark(test_it)
    with machine(*filter(None, [gpu]), **switches):
        body = {"test_it": test_it, "setUpClass": classmethod(set_up.append)}
        result = run(on_class(type("Sample", (base,), body)))
    return [told for each in result.told.values() for told in each], bool(set_up)


class TestGate(unittest.TestCase):
    def runs(self, *marks, **options):
        self.assertEqual(gated(*marks, **options), (["pass"], True))

    def skips(self, reason, *marks, set_up=False, **options):
        (told,), was_set_up = gated(*marks, **options)
        self.assertRegex(told, f"^skip: {reason}")
        self.assertEqual(was_set_up, set_up)

    def is_an_error(self, *marks):
        self.assertEqual(gated(*marks), (["error"], False))

    def test_an_adopted_test_is_never_skipped_for_being_fast(self):
        source = Source("T", "test_it", print, [], is_adopted=True)
        with machine(skip_fast=True):
            self.assertTrue(gate.may_run(Case("test_it", Variant(), source)))

    def test_slow_tests(self):
        self.runs()
        self.runs(slow=True)
        self.skips("is not slow", skip_fast=True)
        self.skips("is not slow", kit.timeout(9), skip_fast=True, slow=True)
        self.skips("is slow; PYTORCH_TEST_WITH_SLOW=1", kit.slow)
        self.runs(kit.slow, slow=True)
        self.runs(kit.slow, skip_fast=True)

    def test_unittests_skips_beat_everything(self):
        self.skips("theirs$", unittest.skip("theirs"), kit.devices("cdua"))
        self.skips("theirs$", kit.devices("cdua"), on_class=unittest.skip("theirs"))
        self.skips("$", unittest.skip(""))

    def test_a_skip_holds_where_its_conditions_do(self):
        self.skips("why", kit.skip("why"))
        self.runs(kit.skip("why", compiled=True))
        self.skips("second", kit.skip("first", torch="<2"), kit.skip("second", compiled=False))
        self.runs(kit.tolerance(atol=1))

    def test_when_is_asked_after_the_class_is_set_up(self):
        self.skips("why", kit.skip("why", when=lambda variant: True), set_up=True)
        self.runs(kit.skip("why", when=lambda variant: False))

    def test_a_when_that_raises_is_an_error(self):
        self.assertEqual(gated(kit.skip("why", when=lambda variant: 1 / 0))[0], ["error"])

    def test_needs_come_before_a_when_that_relies_on_them(self):
        relies = kit.skip("why", when=lambda variant: __import__(ABSENT))
        self.skips("needs the module", relies, kit.requires(module=ABSENT))
        self.runs(kit.requires(module="os"))
        self.skips("needs torch<2", kit.requires(module="os"), kit.requires(torch="<2"))

    def test_a_need_that_was_unmet_for_the_class_stays_unmet(self):
        gpu = Accelerator()
        gpu.free_memory = iter([0, *[100] * 9]).__next__
        marks = kit.requires(memory=50), kit.devices("cuda")
        self.skips("needs .* of cuda memory", *marks, base=kit.DeviceTestCase, gpu=gpu)

    def test_each_device_has_its_own_needs(self):
        needs, gpu = kit.requires(dtype=torch.half), Accelerator(lacks=(torch.half,))
        with machine(gpu):

            class Sample(kit.DeviceTestCase):
                @needs
                def test_it(self): ...

            result = run(Sample)
        self.assertEqual(result.told["it_cpu"], ["pass"])
        self.assertIn("needs torch.float16", result.told["it_cuda"][0])

    def test_a_dtype_that_the_device_lacks(self):
        options = {"base": kit.DeviceTestCase, "gpu": Accelerator(lacks=(torch.double, None))}
        on_gpu = kit.devices("cuda")
        self.skips("this cuda device does not", on_gpu, kit.dtypes(torch.double), **options)
        self.runs(on_gpu, kit.dtypes(torch.half), **options)
        self.runs(on_gpu, **options)
        self.runs(kit.dtypes(torch.double))

    def test_a_test_with_no_variant_is_one_skip(self):
        self.skips(".*cuda", kit.devices("cuda"), base=kit.DeviceTestCase)

    def test_misuse_is_an_error_even_if_the_test_is_skipped(self):
        self.is_an_error(kit.skip("why"), kit.requires(torch="two"))

    def test_an_empty_axis_is_an_error_unless_the_test_is_skipped(self):
        empty = kit.parametrize("n", [])
        self.is_an_error(empty)
        self.skips("why", empty, kit.skip("why"))
        (told,), _ = gated(empty, kit.skip("why", when=lambda variant: variant.params["n"]))
        self.assertEqual(told, "error")
