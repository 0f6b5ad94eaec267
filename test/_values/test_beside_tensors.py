"""Values of every kind, compared where a tensor is near: in data, beside an object, or in one."""

import collections
import dataclasses
import decimal
import enum
import functools
import itertools
import sys
import threading
import unittest
import weakref
from collections import Counter, OrderedDict
from unittest import mock

import torch
from torch import nn, tensor
from torch.utils import _pytree

import torchtestkit as kit
from test._values import test_objects
from test._values.kinds import (
    Cache,
    Frozen,
    Masked,
    Named,
    Record,
    Registered,
    cache_with_eq,
    with_eq,
)
from test._values.support import check, nan
from test._values.test_objects import Settings
from test._values.test_own_containers import Huge, Ring
from test.support import needs
from torchtestkit._values.compare import Options, mismatches

X = tensor(1.0)
Mode = enum.Enum("Mode", "A B")


def in_data(value):
    return [X, value]


def beside_an_object(value):
    return [Cache(X.clone()), value]


def in_an_object(value):
    return Cache(X, part=value)


class Caseless(dict):
    def __contains__(self, key):
        return super().__contains__(key.lower())

    def __getitem__(self, key):
        return super().__getitem__(key.lower())


def plain_values():
    yield from (None, 1, 1.0, 1 + 1e-9, True, 2, "a", b"a", decimal.Decimal(1), Mode.A, Mode.B)
    yield from ([], [0, 1], (0, 1), range(2), range(3), {0, 1}, frozenset({0, 1}), {0}, Named(1))
    yield from (collections.deque([0, 1]), collections.UserList([0, 1]), (1,), Record(1), Record(2))
    yield from (
        {"a": 1},
        {"A": 1},
        Caseless(a=1),
        Frozen({"a": 1}),
        Counter(a=1),
        Counter(a=1, b=0),
    )
    yield from (OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), OrderedDict(a=1), {"b": 2, "a": 1})
    yield from ({"a": 1, "b": 2}.items(), {"b": 2, "a": 1}.items(), {"a": 1}.keys(), Settings(1))
    yield from (mock.call(1), mock.call(2), ((1,), {}), mock.ANY, mock.Mock(), len, int, float)


class TestPlainValues(test_objects.Objects):
    def test_beside_an_object_they_are_equal_as_python_has_it(self):
        for count, one in enumerate(plain_values(), start=1):
            for other in itertools.islice(plain_values(), count):
                verdict = self.equal if one == other else self.differ
                verdict(beside_an_object(one), beside_an_object(other))

    def test_in_an_object_a_dict_is_what_it_stores(self):
        self.unlike(in_an_object(Caseless(a=1)), in_an_object(Caseless(A=1)))
        self.unlike(in_an_object(OrderedDict(a=1)), in_an_object(OrderedDict(a=1, b=2)))

    def test_in_data_a_mapping_says_which_keys_it_has_in_any_order(self):
        self.same(Caseless(a=X), Caseless(a=X))
        self.assertNotIn("lacks", self.message(Caseless(a=X), {"A": X}))
        self.same(OrderedDict(a=X, b=2), OrderedDict(b=2, a=X))
        self.same({"a": X, "b": 2}.items(), {"b": 2, "a": X + 1e-7}.items())

    def test_in_data_a_range_is_a_sequence(self):
        self.same(in_data(range(2)), in_data([0, 1]))
        self.assertIn("lengths differ", self.message(in_data(range(2)), in_data(range(3))))

    def test_a_call_and_a_tuple(self):
        self.same(in_data(mock.call.f(1)), in_data(("f", (1,), {})))
        self.same(in_data(mock.call(1)), in_data(((1,), {})))

    def test_containers_of_two_kinds(self):
        self.assertIn("types differ", self.message([X], {0: X}))
        self.assertIn("in [0]: ", self.message(Named(X), (X + 1,)))

    def test_each_path_to_a_shared_part_has_its_first_difference(self):
        one, other = [X, X], [X + 1, X + 1]
        self.assertEqual(self.message([one, one], [other, other]).count("in ["), 3)

    def test_a_tensor_with_a_nan_is_not_even_itself(self):
        for unknown in (tensor(nan), tensor(nan).as_subclass(type("Sub", (torch.Tensor,), {}))):
            self.differ(in_an_object(unknown), in_an_object(unknown))

    def test_a_list_that_two_objects_share_is_itself(self):
        self.same(in_an_object(shared := [tensor(nan)]), in_an_object(shared))

    def test_any_other_mapping_in_an_object_is_asked_for_its_keys(self):
        def get(self, key):
            return {name.lower(): value for name, value in self._items.items()}[key.lower()]

        caseless = type("Caseless", (Frozen,), {"__getitem__": get})
        self.same(in_an_object(caseless({"a": 1})), in_an_object(caseless({"A": 1})))

    def test_a_dataclass_is_its_fields_in_data_and_its_eq_beside_an_object(self):
        by_identity = dataclasses.make_dataclass("Point", ["x"], eq=False)
        self.same(in_data(by_identity(1)), in_data(by_identity(1)))
        self.unlike(beside_an_object(by_identity(1)), beside_an_object(by_identity(1)))
        self.unseen(*(beside_an_object(Record(nn.ReLU())) for _ in range(2)), "state_dict")

    @needs("numpy")
    def test_numpy_says_whether_its_scalar_is_a_python_number(self):
        import numpy as np

        verdict = self.equal if np.float32(0.1) == 0.1 else self.differ
        verdict(in_an_object(np.float32(0.1)), in_an_object(0.1))
        self.same(np.array(1.0), np.array(1 + 1e-9))


class TestStandIns(test_objects.Objects):
    def test_a_live_proxy_is_what_it_stands_for(self):
        cache = Cache(X)
        self.same(in_data(weakref.proxy(cache)), in_data(Cache(X + 1e-7)))
        self.unlike(in_data(weakref.proxy(cache)), in_data(Cache(X + 1)))

    def test_a_dead_proxy_is_only_itself(self):
        dead = weakref.proxy(Cache(X))
        self.same(in_data(dead), in_data(dead))
        self.unlike(in_data(dead), in_data(1))

    def test_a_mock_is_what_its_eq_says(self):
        yes, no = mock.MagicMock(spec=torch.Tensor), mock.MagicMock(spec=torch.Tensor)
        yes.__eq__.return_value = True
        for other in (torch.ones(2), 1):
            self.same(in_data(yes), in_data(other))
            self.unlike(in_data(no), in_data(other))


class TestWhatIsTakenWhole(test_objects.Objects):
    def test_modules_with_an_eq_of_their_own(self):
        sized = with_eq(lambda a, b: len(a) == len(b), nn.Sequential)
        self.same(in_data(sized()), in_data(sized()))
        self.unlike(in_data(sized()), in_data(sized(nn.ReLU())))

    def test_modules_whose_eq_gives_no_answer(self):
        silent = with_eq(lambda a, b: NotImplemented, nn.Module)
        self.unseen(in_data(silent()), in_data(silent()), "state_dict")
        self.unlike(in_data(silent()), in_data(nn.ReLU()))
        self.unseen(in_data(nn.Tanh()), in_data(nn.ReLU()), "state_dict")

    def test_an_iterator_is_known_to_differ_from_all_but_a_sequence(self):
        self.unlike(in_data(iter([1])), in_data({0: 1}))
        matcher = with_eq(lambda a, b: True, list)
        self.same(in_data(iter([1])), in_data(matcher()))

    def test_a_generator_and_something_else(self):
        self.unlike(in_data(torch.Generator()), in_data(1))

    def test_an_endless_container_is_known_to_differ_from_what_is_none(self):
        self.unlike(in_data(Ring([1])), in_data(1))
        self.unlike(Ring([X]), Huge([X]))

    def test_methods(self):
        one, other = Cache(X), Cache(X.clone())
        self.same(in_an_object(one.__init__), in_an_object(other.__init__))
        self.unlike(in_an_object(one.__init__), in_an_object(Cache(X + 1).__init__))
        self.unlike(in_an_object(one.__init__), in_an_object(len))
        self.unlike(in_data(one.__init__), in_data(other.__init__))
        items = Frozen({})
        self.unlike(in_an_object(items.__len__), in_an_object(items.__iter__))

    def test_handles_in_an_object(self):
        def closure():
            return lambda: 1

        kept = Settings(1), Settings(1)
        for pair in [(closure(), closure()), map(weakref.ref, kept)]:
            self.unseen(*map(in_an_object, pair), "cannot be seen into")
        for pair in [(threading.Lock(), threading.RLock()), (int, float), (kit, torch)]:
            self.unlike(*map(in_an_object, pair))

    def test_sets_that_differ_in_more_than_identity(self):
        self.unlike(in_data({X}), in_data({X.clone(), X.clone()}))
        for one, other in itertools.permutations([{X}, {1.0}]):
            self.unlike(in_data(one), in_data(other))
        self.unlike(in_data({X}), in_data([X]))

    def test_what_a_closure_holds_is_exact_and_opened(self):
        def holding(*values):
            return lambda: values

        with self.assertRaisesRegex(AssertionError, r"<contents>.*\.size: "):
            check.assertEqual(*(in_data(holding(X + n, Settings(n))) for n in (0, 1e-7)))

    def test_an_object_with_tensors_and_one_of_its_class_without(self):
        for one, other in itertools.permutations([Cache(X), Cache(None)]):
            self.assertIn("in [1].keys: ", self.message(in_data(one), in_data(other)))


class TestOwnEquality(test_objects.Objects):
    def test_one_that_asserts(self):
        def eq(a, b):
            assert a.name == b.name
            return True

        own = cache_with_eq(eq)
        self.unlike(own(X, name="a"), own(X, name="b"))

    def test_a_bug_in_one_that_has_no_tensors_to_stumble_over(self):
        own = cache_with_eq(lambda a, b: 1 / 0)
        self.assertRaises(ZeroDivisionError, self.equal, in_data(own(1)), in_data(own(1)))

    def test_one_that_reduces_a_tensor_to_its_verdict(self):
        own = cache_with_eq(lambda a, b: (a.keys.abs() == b.keys.abs()).all())
        self.same(own(X), own(-X))
        self.unlike(own(X), own(X + 1e-7))

    def test_that_of_a_tensor_subclass_is_elementwise(self):
        cls = with_eq(lambda a, b: torch.eq(a, b), torch.Tensor)
        self.same(X.as_subclass(cls), (X + 1e-7).as_subclass(cls))

    def test_one_that_was_compiled_from_text_or_assigned_to_a_dataclass(self):
        by_sign = "lambda a, b: torch.equal(a.keys.sign(), b.keys.sign())"
        assigned = dataclasses.dataclass(
            type("Assigned", (), {"__annotations__": {"keys": object}})
        )
        assigned.__eq__ = eval(compile(by_sign, __file__, "eval"))
        uncoded = dataclasses.dataclass(type("Uncoded", (), {"__annotations__": {"keys": object}}))
        uncoded.__eq__ = functools.partialmethod(eval(by_sign))
        for own in (cache_with_eq(eval(by_sign)), assigned, uncoded):
            self.same(own(X), own(X + 1))

    @unittest.skipIf(sys.version_info < (3, 11), "code has no qualified name")
    def test_one_of_a_dataclass_that_was_typed_at_a_prompt(self):
        exec("class Typed:\n  x: object\n  def __eq__(a, b): return True", names := {**globals()})
        typed = dataclasses.dataclass(names["Typed"])
        self.same(typed(X), typed(X + 1))

    def test_the_one_that_attrs_writes_is_not_the_authors(self):
        written = cache_with_eq(eval("lambda a, b: bool(a.keys == b.keys)"))
        written.__attrs_attrs__ = ()
        self.same(written(X), written(X + 1e-7))

    def test_a_container_of_another_type_is_data_unless_it_is_in_an_object(self):
        never = with_eq(lambda a, b: False, list)
        self.same(never([X]), [X])
        self.unlike(never([X]), never([X]))
        self.unlike(in_an_object(never([X])), in_an_object([X]))

    def test_a_matcher_with_tensors_is_asked_about_another_class(self):
        self.same(in_data(cache_with_eq(lambda a, b: True)(X)), in_data(Cache(X + 1)))

    def test_a_mark_or_equal_nan_reaches_past_an_exact_one(self):
        exact = cache_with_eq(lambda a, b: torch.equal(a.keys, b.keys))
        self.same(exact(tensor(nan)), exact(tensor(nan)), equal_nan=True)
        marked = Options(override=(0.2, None))
        self.assertEqual(mismatches(exact(X), exact(X + 0.1), marked), [])

    def test_a_registered_function_that_fails_without_words_or_has_a_bug(self):
        test = kit.TestCase()
        for error, raised, text in [
            (AssertionError(), AssertionError, "the equality function for Cache failed"),
            (ValueError("a bug"), ValueError, "a bug"),
        ]:
            test.addTypeEqualityFunc(Cache, mock.Mock(side_effect=error))
            self.assertRaisesRegex(raised, text, test.assertEqual, [Cache(X)], [Cache(X)])


class TestKeysAndAttributes(test_objects.Objects):
    def test_tensors_as_keys_of_a_state(self):
        def state(*keys):
            return in_an_object(dict.fromkeys(keys, 1))

        self.same(state(X), state(X.clone()))
        self.unlike(state(X), state(X + 1))
        self.unlike(state(X), state(X.clone(), X.clone()))
        self.assertIn("lacks the keys", self.message(state(X), state(1.0)))

    def test_one_entry_with_tensors_makes_a_state_of_a_mapping(self):
        self.same(*({X.clone(): {"step": X.clone()}, X.clone(): 1} for _ in range(2)))

    def test_an_attribute_that_only_one_container_has(self):
        bare = Masked(X)
        del bare.mask
        self.unlike(Masked(X), bare)

    def test_an_attribute_is_no_difference_between_two_types_of_container(self):
        self.same(in_data(Masked(X)), in_data({}))

    def test_a_dataclasss_attribute_is_told_once(self):
        one, other = Record(X), Record(X)
        vars(one)["extra"], vars(other)["extra"] = X, X + 1
        self.assertEqual(self.message(one, other).count("in .extra"), 1)

    def test_what_either_side_has_yet_to_compute(self):
        lazy = type("Lazy", (Cache,), {"twice": functools.cached_property(lambda x: x.keys * 2)})
        self.equal((used := lazy(X)).twice, X * 2)
        self.same(used, lazy(X))
        check.assertEqual(lazy(X), used)

    def test_a_registered_type_is_its_children_even_with_state_in_c(self):
        cls = type("Failure", (ValueError,), {})
        _pytree.register_pytree_node(cls, lambda x: (x.args, None), lambda args, _: cls(*args))
        self.same(cls(X), cls(X.clone()))

    def test_helpers_stay_helpers_in_a_registered_type(self):
        self.same(*(in_an_object(Registered([X.clone(), Settings(1)])) for _ in range(2)))
