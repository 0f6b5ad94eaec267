"""Containers and dataclasses that users write: those with no end, and those with attributes."""

import dataclasses
import functools
import itertools
import threading
from collections import Counter, OrderedDict, UserDict, UserList, deque
from collections.abc import Mapping, Sequence

import torch
from torch import nn, tensor

from test._values import test_objects
from test._values.kinds import Cache, Record
from test._values.support import check
from torchtestkit import UsageError, snapshot
from torchtestkit._values.copies import independent_copy

WRAPPERS = (lambda x: x, lambda x: [x, tensor(1)], Record, lambda x: Cache(tensor(1), part=x))


class Counted:
    """Raises once it has been asked too often, so that a walk with no end fails its test."""

    asked = 0

    def ask(self):
        Counted.asked += 1
        if Counted.asked > 3_000_000:
            raise SystemExit("The walk did not end.")


class Ring(Counted, Sequence):
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.ask()
        return self.items[index % len(self.items)]


class Huge(Ring):
    def __len__(self):
        return 10**15


class Unmeasured(Ring):
    def __len__(self):
        raise TypeError("It has no length.")


class Text(Ring):
    """Each item is a new `Text`, as with `str`."""

    def __getitem__(self, index):
        self.ask()
        return Text(self.items[index])


class Branching(Ring):
    def __getitem__(self, index):
        self.ask()
        return [0, {"next": Branching(*self.items)}, 0][index]

    def __len__(self):
        return 3


class Tree(Counted, Mapping):
    def __init__(self, *items):
        self.held = items

    def __len__(self):
        return 2

    def __iter__(self):
        return iter("ab")

    def __getitem__(self, key):
        self.ask()
        return Tree(*self.held)

    __eq__ = object.__eq__


class TestNoEnd(test_objects.Objects):
    kinds = (Ring, Huge, Text, Branching, Tree)

    def setUp(self):
        Counted.asked = 0

    def test_without_tensors_the_verdict_is_unittests(self):
        for cls in (*self.kinds, Unmeasured):
            one = cls(1, 2)
            self.same(one, one)
            self.unlike(one, cls(1, 2))
        self.unlike(Ring(1, 2), [1, 2])

    def test_its_own_eq_decides(self):
        class Named(Text):
            def __eq__(self, other):
                return self.items == other.items

        for wrap in WRAPPERS:
            self.same(wrap(Named("a")), wrap(Named("a")))
            self.unlike(wrap(Named("a")), wrap(Named("b")))

    def test_with_tensors_it_is_what_it_stores(self):
        for cls, wrap in itertools.product(self.kinds, WRAPPERS):
            one, same, other = (wrap(cls(tensor(x))) for x in (1.0, 1.0, 2.0))
            self.same(one, same)
            self.unlike(one, other)
            self.same(independent_copy(one), one)
            self.assertNotEqual(snapshot(one), snapshot(other))

    def test_it_is_not_known_to_differ_from_a_list(self):
        self.unseen(Ring(tensor(1)), [tensor(1)], "no end to the items of a Ring")

    def test_the_other_checks_refuse_it(self):
        with self.assertRaisesRegex(UsageError, r"output\[1\]: there is no end"):
            check.assertGradcheck(lambda x: (x * 2, Ring(1)), torch.ones(1))

    def test_a_list_that_cycles_is_what_it_stores(self):
        class Cycling(Counted, list):
            def __iter__(self):
                while True:
                    self.ask()
                    yield from super().__iter__()

        self.same(Cycling([tensor(1)]), [tensor(1)])
        self.unlike(Cycling([tensor(1)]), [tensor(2)])

    def test_a_long_range(self):
        for length in (10**15, 10**30):
            self.same([tensor(1), range(length)], [tensor(1), range(length)])
            self.unlike([tensor(1), range(length)], [tensor(1), range(1, length + 1)])

    def test_deep_is_not_endless(self):
        def chain(x):
            return functools.reduce(lambda part, _: UserList([part]), range(300), x)

        as_lists = functools.reduce(lambda part, _: [part], range(300), tensor(1))
        self.same(chain(tensor(1)), as_lists)
        self.unlike(chain(tensor(2)), as_lists)


class TestCounters(test_objects.Objects):
    def test_what_is_missing_was_counted_zero_times(self):
        for wrap in WRAPPERS:
            self.same(wrap(Counter(a=0, b=1)), wrap(Counter(b=1)))
            self.same(wrap(Counter(a=tensor(0), b=1)), wrap(Counter(b=1)))
            self.unlike(wrap(Counter(a=1)), wrap(Counter(b=1)))
            self.unlike(wrap(Counter(a=0)), wrap({}))
        self.same(Counter(a=0.01), Counter(), atol=0.1)
        self.assertIn("in ['a']: actual 2", self.message(Counter(a=tensor(2)), Counter()))


def with_attribute(base, item, name, part):
    made = base({"x": item} if issubclass(base, Mapping) else [item])
    setattr(made, name, part)
    return made


@dataclasses.dataclass
class Batch:
    items: object

    @functools.cached_property
    def size(self):
        return len(self.items)


class TestAttributesBesideTheParts(test_objects.Objects):
    bases = (list, tuple, deque, dict, OrderedDict, UserList, UserDict)
    classes = (*(type("Own", (base,), {}) for base in bases), Batch)

    def test_tensors_and_settings_count(self):
        for cls, wrap in itertools.product(self.classes, WRAPPERS):
            for first, second in [
                (tensor(1), tensor(2)),
                (tensor(1), None),
                (1, 2),
                ({"mode": ["a"]}, {"mode": ["b"]}),
                (torch.float16, torch.float32),
            ]:
                one, same, other = (
                    wrap(with_attribute(cls, tensor(1.0), "scale", part))
                    for part in (first, independent_copy(first), second)
                )
                self.same(one, same)
                self.unlike(one, other)

    def test_what_post_init_sets(self):
        @dataclasses.dataclass
        class Table:
            size: int
            fill: dataclasses.InitVar[float]

            def __post_init__(self, fill):
                self.weights = torch.full([self.size], fill)

        self.same(Table(2, 1.0), Table(2, 1.0))
        self.unlike(Table(2, 1.0), Table(2, 3.0))
        self.assertIn("in .weights: ", self.message(Table(2, 1.0), Table(2, 3.0)))

    def test_an_attribute_that_names_another_item(self):
        for cls in self.classes[:3]:
            one, other = (cls([tensor(1), tensor(2)]) for _ in range(2))
            one.best, other.best = one[0], other[0]
            self.same(one, other)
            other.best = other[1]
            self.unlike(one, other)

    def test_without_tensors_the_verdict_is_unittests(self):
        for cls, wrap in itertools.product(self.classes, WRAPPERS):
            self.same(*(wrap(with_attribute(cls, 1, "scale", n)) for n in (1, 2)))

    def test_bookkeeping_and_handles_do_not_count(self):
        for cls in self.classes:
            self.same(*(with_attribute(cls, tensor(1), "_hits", n) for n in (1, 2)))
            self.same(*(with_attribute(cls, tensor(1), "lock", threading.Lock()) for _ in "ab"))
        state = nn.Linear(1, 1).state_dict()
        self.same(state, OrderedDict(state))

    def test_what_a_dataclass_computes_on_first_use_is_no_difference(self):
        used, fresh = Batch([tensor(1)]), Batch([tensor(1)])
        used._stacked = torch.ones(used.size)
        self.same(used, fresh)
