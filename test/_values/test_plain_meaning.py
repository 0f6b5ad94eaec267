"""A tensor somewhere behind a value takes nothing away from what `unittest` would have said."""

import dataclasses
import weakref
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from unittest import mock

import torch
from torch import nn, tensor
from torch.distributions import Independent, Laplace, Normal

from test._values import test_objects
from test._values.kinds import Cache, Frozen, Record
from test._values.support import check
from torchtestkit import snapshot
from torchtestkit._values import reach
from torchtestkit._values.compare import Options, mismatches
from torchtestkit._values.copies import independent_copy


class Job:
    def __init__(self, trainer):
        self.trainer = trainer


def trainer():
    return Cache(tensor([1.0, 2.0]))


class TestOnlyDataIsLenient(test_objects.Objects):
    def test_an_object_leaves_its_neighbours_exact(self):
        shared = trainer()
        for one, other in [(shared, shared), (trainer(), trainer())]:
            self.same([one, 1e-8], [other, 1e-8])
            self.unlike(Record([1e-8, one]), Record([1e-12, other]))
            self.unlike([one], (other,))
            self.unlike(OrderedDict(a=one, b=1), OrderedDict(b=1, a=other))
            self.same({"a": one, "b": 1}, OrderedDict(b=1, a=other))
            self.same([one, Counter(a=0)], [other, Counter()])

    def test_all_but_the_tensors_of_an_object_is_exact(self):
        x = nn.Parameter(torch.ones(1))
        one, other = (torch.optim.Adam([x], eps=eps) for eps in (1e-8, 1e-12))
        self.unlike(one, other)
        self.unlike([x, one], [x, other])
        self.unlike(Cache([x]), Cache((x,)))

    def test_data_keeps_its_allowances(self):
        self.same([tensor(1), 1e-8, trainer()], (tensor(1), 1e-12, trainer()))
        self.same([1.0, trainer()], (1.1, trainer()), atol=0.2)


class TestIdentity(test_objects.Objects):
    def test_objects_that_only_point_at_a_shared_one(self):
        shared = trainer()
        for cls in (Job, dataclasses.make_dataclass("Task", ["trainer"], eq=False)):
            a, b = cls(shared), cls(shared)
            self.unlike(a, b)
            self.unlike([b, a], [a, b])
            self.unlike([b, trainer()], [a, trainer()])
            self.same(cls(trainer()), cls(trainer()))
        self.unlike([Job(shared), tensor(1)], [Job(shared), tensor(1)])

    def test_a_distribution_that_wraps_a_shared_one(self):
        base = Normal(torch.ones(2), 1.0)
        self.same(Independent(base, 1), Independent(base, 1))

    def test_a_parameter_as_a_key(self):
        a, b = (nn.Parameter(torch.ones(2)) for _ in range(2))
        self.unlike({a: "decay"}, {b: "decay"})
        self.same({a: "decay"}, {a: "decay"})
        self.same({a: {"step": tensor(1)}}, {b: {"step": tensor(1)}})

    def test_a_copy_can_still_be_told_to_be_unchanged(self):
        for value in (Job(Cache(nn.Linear(1, 1))), {tensor(1): "decay"}):
            self.assertEqual(mismatches(independent_copy(value), value, Options(0, 0)), [])


class TestMocks(test_objects.Objects):
    def test_calls(self):
        for given in (trainer(), torch.ones(2)):
            (called := mock.Mock()).step(given, n=1)
            self.same(called.step.call_args_list, [mock.call(given, n=1)])
            self.same(called.step.call_args, mock.call(independent_copy(given), n=1))
            self.unlike(called.step.call_args, mock.call(given, n=2))
            self.unlike(called.mock_calls, [mock.call.other(given, n=1)])

    def test_a_mock_is_not_what_it_claims_to_be(self):
        for spec in (None, torch.Tensor, nn.Linear, dict):
            one, other = mock.MagicMock(spec=spec), mock.MagicMock(spec=spec)
            for wrap in (lambda x: x, lambda x: [x], lambda x: [x, tensor(1)]):
                self.same(wrap(one), wrap(one))
                self.unlike(wrap(one), wrap(other))


class TestLookingCostsLittle(test_objects.Objects):
    def test_each_part_is_looked_at_a_few_times(self):
        def nodes():
            graph = Job(None)
            graph.trainer = [Job(graph) for _ in range(100)]
            return graph.trainer

        x, plain, one, other = tensor(1), nodes(), nodes(), nodes()
        one[0].x = other[0].x = x
        for call in [
            lambda: check.assertEqual([x, plain], [x, list(plain)]),
            lambda: check.assertEqual(dict.fromkeys(plain, x), dict.fromkeys(plain, x)),
            lambda: check.assertEqual(one, other),
            lambda: check.assertSQNR([x / 1, plain], [x / 1, plain], min_db=9),
            lambda: independent_copy([x, plain]),
            lambda: snapshot(one[0]),
        ]:
            with mock.patch.object(reach, "open_value", wraps=reach.open_value) as opened:
                call()
            self.assertLess(opened.call_count, 2000)

    def test_the_insides_of_an_object_are_not_disturbed(self):
        class Lazy(Mapping):
            __getitem__ = __iter__ = __len__ = mock.Mock(side_effect=OSError)

        class Counting(OrderedDict):
            __getitem__ = mock.Mock(side_effect=OSError)

        for part in (weakref.proxy(Job(1)), Lazy(), Counting(a=1)):
            one = Job(part)
            self.same(one, one)
            self.same([one, tensor(1)], [one, tensor(1)])
            self.unlike(one, Job(part))
            self.same(Cache(tensor(1), part=part), Cache(tensor(1), part=part))
        self.equal(Counting(a=1), {"a": 1})

    def test_comparing_keeps_nothing_alive(self):
        alive = weakref.ref(one := trainer())
        check.assertEqual(one, trainer())
        del one
        self.assertIsNone(alive())


class TestNothingIsOverlooked(test_objects.Objects):
    def test_the_class_of_an_object(self):
        x = torch.ones(2)
        with self.assertRaisesRegex(AssertionError, "Laplace"):
            check.assertSQNR(Laplace(x, 1.0), Normal(x, 1.0), min_db=20)

    def test_a_mask_on_a_hand_written_container(self):
        class Rows(Sequence):
            def __init__(self, rows):
                self.rows = rows

            def __len__(self):
                return 1

            def __getitem__(self, index):
                return self.rows[:1][index]

        for make in (lambda x: Frozen({"a": x}), lambda x: Rows([x]), lambda x: Rows(x[None])):
            one, same, other = (make(torch.ones(2)) for _ in range(3))
            one.mask, same.mask, other.mask = tensor(0), tensor(0), tensor(1)
            self.same(one, same)
            self.unlike(one, other)
        self.same(Rows(tensor([1, 2])), Rows(tensor([1, 3])))

    def test_values_that_hide_their_tensors(self):
        def future(x):
            (made := torch.futures.Future()).set_result(x)
            return made

        class Hooks(torch.autograd.graph.saved_tensors_hooks):
            def __init__(self, x):
                self.saved = [x]

        for hide in (future, torch.Tensor.untyped_storage, lambda x: lambda: x, Hooks):
            for wrap in (lambda x: x, lambda x: [x], Job):
                one, same, other = (wrap(hide(tensor([x]))) for x in (1.0, 1.0, 2.0))
                self.same(one, one)
                self.unseen(one, same, "equals only itself")
                self.unlike(one, other)
        self.unlike(future(1), future(1))
