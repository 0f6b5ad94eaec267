"""Which variants a rule holds for, and which errors an expected failure covers."""

import re
import unittest
from unittest import mock

import torch

from torchtestkit._variants import rules
from torchtestkit._variants.rules import Where, Xfail
from torchtestkit._variants.variant import Variant

VARIANT = Variant({"n": 8}, "cuda", torch.half, world_size=2, compiled=True)
HOLD = {
    "device": ("cpu", "cuda"),
    "dtype": (torch.half,),
    "compiled": True,
    "world_size": (2, 4),
    "torch": ">=2",
    "when": lambda variant: variant.params["n"],
}
DO_NOT = {
    "device": ("cpu",),
    "dtype": (torch.float32,),
    "compiled": False,
    "world_size": (4,),
    "torch": "<2",
    "when": lambda variant: None,
}


class TestConditions(unittest.TestCase):
    def test_all_that_are_given_must_hold(self):
        self.assertIs(Where().holds(VARIANT), True)
        self.assertIs(Where(**HOLD).holds(VARIANT), True)
        for name, wrong in DO_NOT.items():
            with self.subTest(name):
                self.assertIs(Where(**{name: HOLD[name]}).holds(VARIANT), True)
                self.assertIs(Where(**{name: wrong}).holds(VARIANT), False)
                self.assertIs(Where(**HOLD | {name: wrong}).holds(VARIANT), False)

    def test_a_variant_without_the_axis_does_not_match(self):
        for name in ("device", "dtype", "world_size", "compiled"):
            self.assertFalse(Where(**{name: HOLD[name]}).holds(Variant()), name)
        self.assertTrue(Where(compiled=False).holds(Variant()))

    def test_when_can_rely_on_the_other_conditions(self):
        self.assertFalse(Where(device=("cpu",), when=lambda variant: 1 / 0).holds(VARIANT))

    def test_a_nightly_or_a_source_build_counts_as_its_release(self):
        for version in ("2.9.0", "2.9.0.dev20250101+cu128", "2.9.0a0+gitabc123"):
            with mock.patch.object(torch, "__version__", version):
                found = [rules.torch_matches(s) for s in (">=2.9", "==2.9", "<2.9", ">=2.10")]
            self.assertEqual(found, [True, True, False, False], version)

    def test_conditions_are_counted_for_precedence(self):
        wheres = Where(), Where(compiled=False), Where(**HOLD)
        self.assertEqual([where.conditions for where in wheres], [0, 1, 6])

    def test_the_devices_to_check_the_spelling_of(self):
        self.assertEqual(rules.Slow(Where(device=("cdua",))).devices_named(), ("cdua",))
        self.assertEqual(rules.Slow(Where()).devices_named(), ())

    def test_two_marks_that_look_alike_are_two(self):
        """Or one that a decorator hides would count as seen, for the sake of its twin."""
        for make in (
            lambda: rules.Rule(Where()),
            lambda: rules.Skip(Where(), "why"),
            lambda: rules.Xfail(Where(), "why"),
            lambda: rules.Tolerance(Where(), 1, 1),
            lambda: rules.Timeout(Where(), 1),
            lambda: rules.Slow(Where()),
            lambda: rules.Requires(Where(), None, 2, None, (), None, (), ()),
            lambda: rules.Misuse("what"),
        ):
            self.assertNotEqual(make(), make())


class TestExpectedFailures(unittest.TestCase):
    def test_what_is_covered(self):
        lookups, shape = (LookupError,), re.compile("shape")
        for raises, match, error, covered in [
            (None, None, AssertionError(), True),
            (None, None, KeyError(), True),
            (lookups, None, KeyError(), True),
            (lookups, None, ValueError(), False),
            (None, shape, ValueError("a bad shape here"), True),
            (None, shape, ValueError("a bad dtype"), False),
            (lookups, shape, KeyError("shape"), True),
            (lookups, shape, KeyError("dtype"), False),
            (lookups, shape, ValueError("shape"), False),
            (None, None, SystemExit(0), False),
            (None, shape, SystemExit("shape"), False),
            ((SystemExit,), None, SystemExit(0), True),
        ]:
            with self.subTest(repr((raises, match, error))):
                self.assertIs(Xfail(Where(), "why", raises, match).accepts(error), covered)
