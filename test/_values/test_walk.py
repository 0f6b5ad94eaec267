"""Which leaves the walks reach, and under which paths."""

import io
import unittest
from unittest import mock

import torch
from torch import nn

from test._values.kinds import Cache, Masked, Record, Registered
from test._values.test_objects import Settings
from test._values.test_own_containers import Ring
from test.support import needs
from torchtestkit import UsageError
from torchtestkit._values import walk

X = torch.ones(1)


def paths(value, **options):
    return [path for path, _ in walk.leaves(value, **options)]


class TestLeaves(unittest.TestCase):
    def test_modules_and_objects_without_tensors_are_opened_only_on_request(self):
        value = [Settings(1), nn.PReLU()]
        self.assertEqual((paths(value), walk.tensors_in(value)), (["[0]", "[1]"], {}))
        self.assertEqual(paths(value, everything=True), ["[0].size", "[1].weight"])

    def test_a_helper_is_opened_at_any_depth_of_an_object(self):
        self.assertEqual(paths(Cache([X, Settings(1)])), [".keys[0]", ".keys[1].size"])

    def test_one_with_an_eq_or_with_state_in_c_is_no_helper(self):
        error = ValueError()
        error.size = 1
        sized = type("Sized", (Settings,), {"__eq__": lambda a, b: True})
        self.assertEqual(paths(Cache(X, a=error, b=sized(1))), [".keys", ".a", ".b"])

    def test_keys_with_one_text_get_two_paths(self):
        self.assertEqual(paths({float("nan"): 1, float("nan"): 2}), ["[nan]", ".values()[1]"])

    def test_an_attribute_that_is_a_second_name_for_an_item(self):
        (masked := Masked(X))["mask"] = X
        self.assertEqual(paths(masked), ["['mask']"])

    def test_a_shared_part_comes_up_again_within_a_limit(self):
        self.assertEqual(paths([[X]] * 2), ["[0][0]", "[1][0]"])
        with mock.patch.object(walk, "_MOST_REPEATS", 2):
            self.assertEqual(len(paths([[X]] * 9)), 3)

    def test_a_part_on_a_cycle_comes_up_once(self):
        (loop := [X]).append(loop)
        self.assertEqual(paths([loop, loop]), ["[0][0]"])

    def test_a_tensor_with_two_names_is_listed_twice_only_in_data(self):
        self.assertEqual(list(walk.tensors_in([X, X])), ["[0]", "[1]"])
        self.assertEqual(list(walk.tensors_in(Cache(X, again=X))), [".keys"])


class TestWhatIsOpened(unittest.TestCase):
    def test_the_classes_of_objects(self):
        cache = Cache([X, Settings(1)])
        cache.itself = cache
        self.assertEqual(
            walk.classes_in([cache, Settings(1), Record(Registered([X]))], "x"),
            {"x[0]": "Cache", "x[0].keys[1]": "Settings", "x[2].value": "Registered"},
        )
        self.assertEqual(walk.classes_in(Settings(1)), {})

    def test_each_container_comes_up_once(self):
        inner = [1]
        outer = [inner, inner, masked := Masked(hidden := [2])]
        found = [id(part) for part, _ in walk.containers(outer)]
        self.assertCountEqual(found, map(id, [outer, inner, masked, hidden]))


class TestSideBySide(unittest.TestCase):
    def paths(self, *values):
        return [path for path, _ in walk.zip_leaves(values)]

    def test_the_kinds_of_container_need_not_agree(self):
        self.assertEqual(self.paths([X], (X,)), ["[0]"])
        self.assertEqual(self.paths([X], X), [""])

    def test_objects_without_tensors_are_leaves_but_in_an_object(self):
        self.assertEqual(self.paths(Settings(1), Settings(1)), [""])
        self.assertEqual(self.paths([Settings(1)], [Settings(1)]), ["[0]"])
        caches = [Cache([X, Settings(1)]) for _ in range(2)]
        self.assertEqual(self.paths(*caches), [".keys[0]", ".keys[1].size"])

    def test_only_what_the_class_has_is_filled_in(self):
        members = {"size": 1, "own": 1, "0]": 1, "__getattr__": lambda self, name: 1}
        own = {".own": 2}
        walk.fill_in(own, type("Lazy", (), members)(), [".size", ".own", ".other", "[0]"])
        self.assertEqual(own, {".own": 2, ".size": 1})


class TestVisibility(unittest.TestCase):
    def is_refused(self, value, **options):
        try:
            walk.require_visible(value, "The check", "value", **options)
        except UsageError:
            return True
        return False

    def test_an_iterator_without_tensors_may_be_in_an_object(self):
        self.assertTrue(self.is_refused([iter([1])]))
        self.assertFalse(self.is_refused(Cache(X, steps=iter([1]))))

    def test_an_input_may_be_endless_or_hide_tensors(self):
        for value in (Ring([1]), {X}):
            self.assertTrue(self.is_refused(value))
            self.assertFalse(self.is_refused(value, is_an_input=True))

    def test_what_hides_no_tensor(self):
        endless = type("Endless", (Ring,), {"__eq__": lambda a, b: True})
        for value in ({1}, mock.Mock(), io.StringIO(), Cache(X, steps=endless([1]))):
            self.assertFalse(self.is_refused(value), value)

    @needs("numpy")
    def test_an_array_of_objects(self):
        import numpy as np

        array = np.empty(1, dtype=object)
        self.assertFalse(self.is_refused([array, np.ones(1), np.dtype("O"), Cache(1, dtype="O")]))
        array[0] = X
        self.assertTrue(self.is_refused(array))
