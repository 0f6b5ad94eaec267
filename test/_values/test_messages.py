import collections
import re

import torch
from torch import tensor

import torchtestkit as kit
from test._values.support import Comparing, check, nan

Box = collections.namedtuple("Box", "x")


class TestMessages(Comparing):
    def test_path_count_place_and_values(self):
        expected = tensor([[1.0, 2.0], [3.0, 4.0]])
        actual = expected + tensor([[0, 0.25], [0.5, 0]])
        self.assertEqual(
            self.message({"a": [Box(actual)]}, {"a": [Box(expected)]}, "step 3"),
            "in ['a'][0].x: 2 of 4 elements differ, 50% (atol=1e-05, rtol=1.3e-06)\n"
            "  first at [0, 1]: actual 2.25, expected 2.0\n"
            "  worst at [1, 0]: actual 3.5, expected 3.0\n"
            "  would pass with atol=0.51, rtol=1.3e-06 or with atol=1e-05, rtol=0.17 : step 3",
        )

    def test_the_suggested_tolerances_pass(self):
        generator = torch.Generator().manual_seed(0)
        for dtype in (*kit.FLOATING, *kit.COMPLEX, torch.int32) * 5:
            expected = torch.rand(9, generator=generator) * 100 + 10
            actual = expected + torch.randn(9, generator=generator) * 3
            pair = actual.to(dtype), expected.to(dtype)
            advice = re.findall(r"with atol=(\S+), rtol=(\S+)", self.message(*pair))
            self.assertTrue(advice)
            for atol, rtol in advice:
                check.assertEqual(*pair, atol=float(atol), rtol=float(rtol))

    def test_a_tolerance_in_the_place_of_the_message(self):
        self.assertIn("0.5 was taken as the message", self.message(tensor(1.0), tensor(1.1), 0.5))

    def test_nan(self):
        self.assertIn("equal_nan=True", self.message(tensor([nan]), tensor([nan])))
        self.assertIn("no tolerance would pass", self.message(tensor([nan]), tensor([1.0])))

    def test_many_differences_are_counted(self):
        self.assertIn("and 3 more", self.message([tensor(0)] * 8, [tensor(1)] * 8))
        self.assertNotIn("more", self.message([tensor(0)] * 5, [tensor(1)] * 5))

    def test_the_least_tolerance_is_suggested(self):
        for actual, expected in [(11, 8), (tensor(11), tensor(8))]:
            self.assertEqual(
                self.message(actual, expected, atol=1),
                "actual 11, expected 8 (atol=1, rtol=0)\n"
                "  would pass with atol=3, rtol=0 or with atol=1, rtol=0.38",
            )

    def test_no_rtol_is_suggested_that_would_let_zero_pass(self):
        for expected in (0, 2):
            self.assertNotIn("or with", self.message(4, expected, atol=1))

    def test_python_data_has_a_shape_and_places_as_a_tensor_has(self):
        self.assertEqual(
            self.message(tensor([[1, 2]]), [[1], [2]]),
            "shapes differ: actual [1, 2], expected [2, 1]",
        )
        for data in ([[True, 2**60]], [[1.0, 2.0**60]], [[True, 1, 2.5, 1j]], [(1, 2.0**60)]):
            self.assertIn(
                "first at [0, 1]", self.message(torch.arange(1, len(data[0]) + 1)[None], data)
            )

    def test_a_tensor_in_a_short_text_has_its_numbers_only_if_they_are_few(self):
        self.assertIn("[float32[1001]]", self.message([torch.ones(1001)], None))
        nested = torch.nested.nested_tensor([torch.ones(1000), torch.ones(1)], layout=torch.jagged)
        self.assertIn("[float32[nested] jagged]", self.message([nested], None))
        with self.assertRaisesRegex(AssertionError, re.escape(repr([torch.ones(20)])[:60])):
            check.assertNotEqual([torch.ones(20)], [torch.ones(20)])
        self.assertIn("[tensor([1., 1", self.message([torch.ones(1000)], None))

    def test_python_data_that_is_no_sequence_is_of_another_type(self):
        self.assertIn("actual Tensor, expected dict", self.message(tensor([1]), {0: 1}))

    def test_a_number_in_the_place_of_a_row_is_a_difference(self):
        check.assertNotEqual(tensor([[1], [2]]), [[1], 2])

    def test_the_advice_on_nan_is_for_pairs_of_them(self):
        self.assertIn("equal_nan=True", self.message(nan, nan, atol=1))
        self.assertNotIn("equal_nan", self.message(tensor([nan, 1]), tensor([nan, 2])))
