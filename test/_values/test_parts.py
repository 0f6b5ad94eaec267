"""What one level of a value holds."""

import collections
import dataclasses
import enum
import threading
import typing
import unittest
from collections.abc import Set
from unittest import mock

import torch
from torch import nn
from torch.distributions import ExpTransform

from test._values.kinds import Cache, Frozen, Slotted
from torchtestkit._values import parts
from torchtestkit._values.parts import open_value

X = torch.ones(1)


def steps(value):
    opened = open_value(value)
    return None if opened is None else [*opened.keys, *opened.extras]


def noted(value):
    value.note = X
    return value


class TestObjects(unittest.TestCase):
    def test_attributes_do_not_open_a_leaf(self):
        iterator = type("Steps", (), {"__iter__": iter, "__next__": next})
        members = type("Members", (Set,), dict.fromkeys(Set.__abstractmethods__))
        text, mode = type("Text", (str,), {}), enum.Enum("Mode", "A")
        for leaf in (torch.ones(1), text(), mode.A, lambda: 1, iterator(), members()):
            self.assertIsNone(steps(noted(leaf)), type(leaf))

    def test_with_no_attributes_it_is_opened_only_if_it_could_have_some(self):
        for empty in (type("Empty", (), {})(), Slotted.__new__(Slotted)):
            self.assertEqual(steps(empty), [])
        for handle in (object(), threading.Lock(), ValueError("a")):
            self.assertIsNone(steps(handle))

    def test_what_is_no_attribute(self):
        class Box(Cache, typing.Generic[typing.AnyStr]):
            pass

        vars(box := Box[str](X))[0] = X
        self.assertEqual(steps(box), [".keys"])

    def test_a_field_that_was_never_set(self):
        late = dataclasses.make_dataclass("Late", ["x", ("y", int, dataclasses.field(init=False))])
        self.assertEqual(steps(late(X)), [".x"])

    def test_a_hand_written_container_shows_its_other_tensors(self):
        container = Frozen({"a": 1})
        container.size, container.mask = 2, (1, X)
        self.assertEqual(steps(container), ["a", ".mask"])

    def test_a_transform_does_not_hold_its_inverse_but_the_inverse_holds_it(self):
        inverse = (transform := ExpTransform()).inv
        for value, held in ((transform, None), (inverse, transform)):
            opened = open_value(value)
            self.assertIs(opened.parts[opened.keys.index("._inv")], held)

    def test_kinds(self):
        self.assertFalse(parts.is_endless(collections.deque([1])))
        self.assertFalse(parts.is_iterator(mock.MagicMock()))
        with_eq = type("Sub", (Frozen,), {})
        self.assertFalse(parts.is_equal_by_identity(with_eq))


class TestOptimizers(unittest.TestCase):
    def test_the_state_is_read_in_order_and_left_as_it_is(self):
        a, b, looked_up, untouched = (nn.Parameter(X) for _ in range(4))
        optimizer = torch.optim.SGD([a, b, looked_up, untouched], lr=1)
        optimizer.state.update({"count": 0, b: {"step": 1}, a: {"step": 2}, looked_up: {}})
        before = list(optimizer.state.values())
        opened = open_value(optimizer)
        state = opened.parts[opened.keys.index(".state")]
        self.assertEqual(list(state.values()), [{"step": 2}, {"step": 1}, 0])
        self.assertEqual(list(optimizer.state.values()), before)

    def test_a_wrapper_may_have_no_groups(self):
        wrapper = torch.optim.SGD.__new__(torch.optim.SGD)
        wrapper.state = {}
        self.assertEqual(steps(wrapper), [".param_groups", ".state", ".defaults"])


class TestModules(unittest.TestCase):
    def test_a_tied_tensor_keeps_both_names(self):
        module = nn.Module()
        module.a = module.b = nn.Parameter(X)
        for name in "cd":
            module.register_buffer(name, X)
        self.assertEqual(steps(module), [".a", ".b", ".c", ".d"])

    def test_of_torchs_own_only_tensors_count_beside_the_parameters(self):
        self.assertEqual(steps(noted(nn.PReLU())), [".weight", ".note"])

    def test_of_a_users_all_that_not_every_module_has(self):
        module = type("Net", (nn.Module,), {})()
        vars(module).update({"cache": [X], "__plumbing": [X]})
        self.assertEqual(steps(module), [".cache"])
