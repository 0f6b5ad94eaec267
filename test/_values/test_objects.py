"""What the checks make of objects, iterators, generators, modules and tensor subclasses."""

import collections
import copy
import dataclasses
import enum
import functools
import io
import logging
import threading
from unittest import mock

import torch
from torch import nn, tensor
from torch.distributions import Categorical, Laplace, LogNormal, Normal

import torchtestkit as kit
from test._values.kinds import (
    Both,
    Cache,
    Record,
    Registered,
    Wrapper,
    cache_with_eq,
    jagged,
    quantised,
)
from test._values.support import Comparing, check, ignore_warnings, nan
from torchtestkit import UsageError, capture_graph, snapshot
from torchtestkit._values import registry
from torchtestkit._values.copies import copy_tensors, independent_copy


class Settings:
    def __init__(self, size):
        self.size = size


class Objects(Comparing):
    def same(self, actual, expected, **options):
        self.equal(actual, expected, **options)
        self.assertRaises(AssertionError, check.assertNotEqual, actual, expected, **options)

    def unlike(self, actual, expected, **options):
        self.differ(actual, expected, **options)
        check.assertNotEqual(actual, expected, **options)

    def unseen(self, actual, expected, advice):
        self.differ(actual, expected)
        with self.assertRaisesRegex(UsageError, f"could never fail.*{advice}"):
            check.assertNotEqual(actual, expected)


class TestAttributes(Objects):
    def test_a_failure_has_the_path(self):
        text = self.message(Cache([Cache(tensor(1))]), Cache([Cache(tensor(2))]))
        self.assertIn("in .keys[0].keys: actual 1, expected 2", text)

    def test_all_attributes_count(self):
        x, mode = tensor(1.0), enum.Enum("Mode", "A B")
        self.same(Cache(x, n=1, how=Settings(2)), Cache(x + 1e-7, n=1, how=Settings(2)))
        for one, other in [
            (1, 2),
            (Settings(1), Settings(2)),
            (torch.float16, torch.float32),
            (mode.A, mode.B),
            (torch.sin, torch.cos),
            (lambda: 1, lambda: 2),
            (None, x),
        ]:
            self.unlike(Cache(x, part=one), Cache(x, part=other))
        self.unlike(Cache(x), Cache(x, n=1))
        self.unlike(Cache(x), Cache(None))
        self.unlike(Cache(x), Settings(x))

    def test_objects_without_tensors_keep_unittests_meaning(self):
        self.unlike(Settings(1), Settings(1))
        self.unlike([tensor(1), Settings(1)], [tensor(1), Settings(1)])
        self.unlike(Settings(1), Settings(1), atol=1)
        self.unlike(io.StringIO(), io.StringIO())
        self.unlike(Registered([1]), Registered([1]))

    def test_an_object_is_itself(self):
        cache = Cache(tensor(nan))
        self.same(cache, cache)

    def test_machinery_is_compared_by_identity(self):
        mocks = mock.Mock(), mock.Mock()
        for each in mocks:
            each(tensor(1))
        self.unlike(*mocks)
        self.unlike(*(Cache(tensor(1), log=logging.getLogger(n), n=n) for n in "ab"))

    def test_a_handle_in_an_object_is_not_known_to_differ(self):
        one, other = (Cache(tensor(1), lock=threading.Lock()) for _ in range(2))
        self.unseen(one, other, "a lock cannot be seen into")
        other.keys = tensor(2)
        self.unlike(one, other)
        errors = ValueError("a"), ValueError("b")
        errors[0].x = errors[1].x = tensor(1)
        self.unseen(*errors, "more than its attributes")

    def test_a_method_that_an_object_keeps_of_itself(self):
        one, other = Cache(tensor(1)), Cache(tensor(1))
        one.again, other.again = one.__init__, other.__init__
        self.same(one, other)

    def test_distributions(self):
        x = torch.ones(2)
        self.same(LogNormal(x, 1.0), LogNormal(x.clone(), 1.0))
        self.unlike(LogNormal(x, 1.0), LogNormal(x, 2.0))
        self.unlike(Normal(x, 1.0), Laplace(x, 1.0))

    def test_what_is_computed_on_first_use_is_no_difference(self):
        for compare in (self.same, functools.partial(check.assertSQNR, min_db=90)):
            used, fresh = (Categorical(logits=tensor([1.0, 2.0])) for _ in range(2))
            used.entropy()
            compare(used, fresh)

    def test_the_inverse_that_a_transform_keeps_is_no_difference(self):
        used, fresh = (LogNormal(torch.ones(2), 1.0) for _ in range(2))
        used.log_prob(torch.ones(2))
        check.assertSQNR(used, fresh, min_db=90)
        self.assertEqual(snapshot(used), snapshot(fresh))

    def test_optimizers(self):
        def trained(steps, order=1):
            weights = [nn.Parameter(torch.ones(n)) for n in (1, 2)]
            optimizer = torch.optim.Adam(weights)
            torch.optim.lr_scheduler.StepLR(optimizer, 9)  # It patches the optimizer's step.
            for weight in weights[::order] * steps:
                optimizer.zero_grad()
                weight.sum().backward()
                optimizer.step()
            return optimizer

        self.same(trained(1), trained(1, order=-1))
        self.same(trained(1).state, trained(1).state)
        self.unlike(trained(1), trained(2))
        changed = trained(1)
        next(iter(changed.state.values()))["exp_avg"][0] += 1
        self.assertIn(".state.values()[0]['exp_avg']", self.message(changed, trained(1)))

    def test_the_registry_is_asked(self):
        self.assertEqual(registry.flatten(Registered([1, 2], "b")), (["[0]", "[1]"], [1, 2], "b"))
        self.assertEqual(registry.unflatten(Registered([]), [3], "c").items(), [3])
        self.unlike(Registered([tensor(1)], "a"), Registered([tensor(1)], "b"))

    def test_shared_parts_and_depth_cost_no_more_than_their_size(self):
        def doubled(x):
            return functools.reduce(lambda part, _: [part, part], range(60), x)

        def chain(x):
            return functools.reduce(lambda part, _: [part], range(1100), x)

        def web(x):
            nodes = [Cache(x) for _ in range(15)]
            for node in nodes:
                node.others = nodes.copy()
            return nodes[0]

        for make in (doubled, chain, web):
            one, same, two = (make(tensor(x)) for x in (1.0, 1.0, 2.0))
            self.equal(one, same)
            self.differ(one, two)
        self.assertNotEqual(snapshot(web(tensor(1))), snapshot(web(tensor(2))))
        check.assertMostlyEqual(doubled(tensor(1)), doubled(tensor(1)), max_mismatch=0)
        check.assertSQNR(doubled(tensor(1.0)), doubled(tensor(1.0)), min_db=9)


class TestWhatCannotBeSeen(Objects):
    def test_iterators_are_not_used_up(self):
        xs = [torch.ones(2)]
        for make in (iter, functools.partial(map, abs), zip, reversed, lambda xs: (x for x in xs)):
            for wrap in (lambda x: x, lambda x: [x], Record, Cache):
                one, other = make(xs), make(xs)
                self.unseen(wrap(one), wrap(other), "equals only itself")
                for call in [
                    functools.partial(check.assertSQNR, expected=[xs, wrap(other)], min_db=9),
                    functools.partial(check.assertMostlyEqual, expected=xs, max_mismatch=0),
                    lambda value: check.assertGradcheck(lambda x: (x * 2, value), xs[0]),
                    lambda value: check.assertGradcheck(lambda x, _: x * 2, xs[0], value),
                ]:
                    self.assertRaisesRegex(UsageError, "using it up", call, [xs, wrap(one)])
                self.assertRaises(UsageError, snapshot, wrap(one))
                self.assertEqual(len(list(one)), 1)
        self.unseen(iter([1]), tensor([1]), "equals only itself")

    def test_modules_are_equal_only_to_themselves(self):
        @dataclasses.dataclass
        class Net(nn.Module):
            def __post_init__(self):
                super().__init__()
                self.linear = nn.Linear(1, 1)

        for module in (nn.Linear(1, 1), Net()):
            self.unseen(Cache(module), Cache(copy.deepcopy(module)), "state_dict")
            cache = functools.partial(Cache, x=tensor(1))
            for wrap in (lambda x: x, lambda x: [x], lambda x: [x, tensor(1)], Record, cache):
                self.same(wrap(module), wrap(module))
                self.unseen(wrap(module), wrap(copy.deepcopy(module)), "state_dict")

    def test_a_real_difference_beside_an_unseen_one_is_enough(self):
        check.assertNotEqual(*(Record([nn.ReLU(), tensor(n)]) for n in (1, 2)))

    def test_a_number_and_a_tensor_with_dimensions(self):
        self.unseen(Record(torch.zeros(2)), Record(0), "full_like")
        self.unseen(Cache(torch.zeros(2)), Cache(0), "full_like")

    def test_sets_of_tensors(self):
        x = tensor(1.0)
        self.same({x}, {x})
        self.unlike({x}, {x + 1})
        self.unseen({x}, {x.clone()}, "by identity")

    def test_an_output_that_hides_its_tensors(self):
        functions = lambda y: lambda: y, lambda y: lambda t=y: t, lambda y: lambda *, t=y: t
        for hide in (lambda y: {y}, *functions, torch.Tensor.untyped_storage):
            with self.assertRaisesRegex(UsageError, r"cannot see the tensors in output\[1\]"):
                check.assertGradcheck(lambda x, hide=hide: (x * 2, hide(x * 3)), torch.ones(1))

    def test_generators_are_compared_by_their_state(self):
        one, other = (torch.Generator().manual_seed(0) for _ in range(2))
        self.same(one, other)
        self.same({"rng": one}, {"rng": other})
        torch.rand(1, generator=one)
        self.unlike(one, other, atol=999)


class TestOwnEquality(Objects):
    def test_an_eq_that_answers_is_respected(self):
        by_name = cache_with_eq(lambda a, b: a.name == b.name)
        self.same(by_name(tensor(1), name="a"), by_name(tensor(2), name="a"))
        self.unlike([by_name(tensor(1), name="a")], [by_name(tensor(1), name="b")])
        never = cache_with_eq(lambda a, b: False)
        self.unlike(never(tensor(1)), never(tensor(1)), atol=1)
        self.same(Cache(tensor(1)), mock.ANY)

    def test_an_eq_that_cannot_answer_leaves_it_to_the_parts(self):
        x = torch.ones(2)
        for eq in [
            lambda a, b: a.keys == b.keys,
            lambda a, b: vars(a) == vars(b),
            lambda a, b: NotImplemented,
        ]:
            own = cache_with_eq(eq)
            self.same(own(x), own(x + 1e-7))
            self.unlike(own(x), own(x + 1))

    def test_a_tolerance_reaches_past_an_exact_eq(self):
        exact, x = cache_with_eq(lambda a, b: torch.equal(a.keys, b.keys)), torch.ones(4)
        self.assertIn("by the __eq__ of Own", self.message(exact(x), exact(x + 1e-6)))
        self.same(exact(x), exact(x + 0.1), atol=0.2)
        self.unlike(exact(x), exact(x + 0.3), atol=0.2)
        check.assertMostlyEqual(exact(x), exact(tensor([1.0, 1, 1, 2])), max_mismatch=0.3)

    def test_a_dataclass_may_have_one(self):
        @dataclasses.dataclass
        class Signless:
            x: torch.Tensor

            def __eq__(self, other):
                return torch.equal(self.x.abs(), other.x.abs())

        self.same(Signless(tensor(1)), Signless(tensor(-1)))
        self.same(Record(tensor(1.0)), Record(tensor(1.000001)))

    def test_a_registered_function_beats_the_walk(self):
        class Scaled(torch.Tensor):
            pass

        def scaled(x, scale):
            (made := tensor(x).as_subclass(Scaled)).scale = scale
            return made

        test = kit.TestCase()
        test.addTypeEqualityFunc(Scaled, lambda a, b, msg: test.assertEqual(a.scale, b.scale))
        for wrap in (lambda x: x, lambda x: {"a": [x]}, Cache):
            one, same, other = wrap(scaled(1, 1)), wrap(scaled(2, 1)), wrap(scaled(1, 2))
            test.assertEqual(one, same)
            test.assertNotEqual(one, other)
            self.assertRaisesRegex(AssertionError, "1 != 2", test.assertEqual, one, other)
            self.assertRaises(AssertionError, test.assertNotEqual, one, same)

    def test_a_function_for_plain_tensors_may_call_assert_equal(self):
        test = kit.TestCase()
        test.addTypeEqualityFunc(torch.Tensor, lambda a, b, msg: test.assertEqual(a.abs(), b))
        test.assertEqual(tensor(-1), tensor(1))
        self.assertRaises(AssertionError, test.assertEqual, tensor(-1), tensor(-1))

    def test_a_function_that_cannot_compare_tensors_leaves_it_to_the_parts(self):
        test, x = kit.TestCase(), torch.ones(2)
        test.addTypeEqualityFunc(Record, lambda a, b, msg: test.assertTrue(a == b))
        test.assertEqual(Record(x), Record(x.clone()))
        self.assertRaises(AssertionError, test.assertEqual, Record(x), Record(x + 1))


class TestSubclassesAndLayouts(Objects):
    def setUp(self):
        ignore_warnings(self)

    def test_a_quantised_weight_is_what_it_dequantizes_to(self):
        x = tensor([0.5, -1.25])
        self.same(quantised(x), quantised(x, step=1 / 4))
        self.same(quantised(x), x)
        self.same(quantised(x), [0.5, -1.25])
        self.unlike(quantised(x), quantised(x + 0.1))
        check.assertSQNR(quantised(x + 1e-3), x, min_db=90)
        self.assertEqual(snapshot(quantised(x)), snapshot(x))
        check.assertGradcheck(lambda x, w: x * w.dequantize(), x, quantised(x))
        check.assertGradcheck(torch.dot, x, quantised(x))

    def test_a_subclass_that_cannot_be_read_is_what_it_holds(self):
        one, same, two = (quantised(tensor([x, 1.0]), cls=Wrapper) for x in (1, 1, 2))
        self.same(one, same)
        self.unlike(one, two)
        self.assertIn("in .codes: ", self.message(one, two))
        self.unseen(one, torch.ones(2), "dequantize")
        self.assertRaises(AssertionError, check.assertSQNR, one, two, min_db=30)
        self.assertIn("Wrapper(codes=int16[2] [64, 64]", snapshot(one))

    def test_a_subclass_that_computes_on_two_tensors_side_by_side(self):
        x = tensor([1.0, 2.0])
        self.same(Both(x, x.clone()), x)
        self.unlike(Both(x + 1, x), x)
        check.assertGradcheck(torch.sin, Both(x, x.clone()))

    def test_tensors_in_the_attributes_of_a_subclass(self):
        cls = type("WithScale", (torch.Tensor,), {})
        one, other = (torch.ones(1).as_subclass(cls) for _ in range(2))
        one.scale, other.scale = tensor(1), tensor(2)
        self.unlike(one, other)

    def test_what_a_mask_hides_is_no_difference(self):
        def masked(*values):
            return torch.masked.masked_tensor(tensor(values), tensor([True, False]))

        self.same(masked(1.0, 2.0), masked(1.0, 3.0))
        self.unlike(masked(1.0, 2.0), masked(2.0, 2.0))

    def test_a_jagged_tensor_is_measured_as_one(self):
        x = tensor([[0.0], [3.0], [4.0]])
        check.assertSQNR(jagged(x + tensor([[0.04], [0], [0]])), jagged(x), min_db=40)
        for other in (x, torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)):
            self.assertRaises(AssertionError, check.assertSQNR, other, jagged(x), min_db=1)

    def test_gradcheck_by_sparse_and_nested_tensors(self):
        x = tensor([[1.0, 0.0], [2.0, 3.0]])
        for given, values in [
            (x.to_sparse(), torch.Tensor.to_dense),
            (x.to_sparse_csr(), torch.Tensor.to_dense),
            (jagged(x), lambda x: x.values()),
            (torch.nested.nested_tensor([x[0], x[1, :1]]), lambda x: torch.cat(x.unbind())),
        ]:
            check.assertGradcheck(lambda x, f=values: f(x) * f(x), given)
            with self.assertRaisesRegex(AssertionError, "the gradient differs"):
                check.assertGradcheck(lambda x, f=values: f(x) * f(x).detach(), given)


class TestCopies(Objects):
    def test_gradcheck_passes_containers_as_they_are(self):
        def function(ordered, queue, cache):
            self.assertEqual((type(ordered), queue.maxlen), (collections.OrderedDict, 3))
            return ordered["x"] * queue[0] * cache.keys.detach()

        x = torch.ones(1)
        arguments = collections.OrderedDict(x=x + 1), collections.deque([x + 2], 3), Cache(x)
        with self.assertRaisesRegex(AssertionError, r"eps=1e-06\)\n  by args\[2\].keys at"):
            check.assertGradcheck(function, *arguments)

    def test_an_independent_copy(self):
        generator, settings = torch.Generator(), Settings(1)
        value = {"list": [1], "set": {1}, "x": torch.ones(1), "rng": generator, "plain": settings}
        copied = independent_copy(value)
        self.equal(copied, value)
        value["list"].append(2), value["set"].add(2), value["x"].add_(1), generator.manual_seed(5)
        for key in ("list", "set", "x", "rng"):
            self.differ(copied[key], value[key])
        self.assertIs(copied["plain"], settings)

    def test_tensors_that_share_memory_still_do(self):
        x, log = torch.zeros(4), []
        whole, half, same_log = copy_tensors([x, x[2:], log])
        whole += 1
        self.equal([half, x], [[1, 1], [0] * 4])
        self.assertIs(same_log, log)


class TestSnapshots(Objects):
    def test_objects_and_deques(self):
        x = torch.ones(1)
        value = [collections.deque([x]), Cache(x, how=Settings(2), lock=threading.Lock())]
        self.assertEqual(
            snapshot(value, values=False),
            "[deque([float32[1]]), Cache(keys=float32[1], how=Settings(size=2), lock=<lock>)]",
        )
        self.assertEqual(
            snapshot([collections.deque([0.123456]), range(2)]), "[deque([0.123456]), range(0, 2)]"
        )

    def test_a_repr_stands_only_if_it_shows_every_element(self):
        class Shown(Cache):
            def __repr__(self):
                return f"<{self.keys[:2].tolist()}>"

        self.assertEqual(snapshot(Shown(torch.arange(2))), "<[0, 1]>")
        self.assertEqual(snapshot(Shown(torch.arange(3))), "Shown(keys=int64[3] [0, 1, 2])")

    def test_names_that_look_like_symbols_are_kept(self):
        x, y = torch.ones(2), torch.ones(2)
        graph = capture_graph(lambda s0, s7: s7 - s0, x, y, dynamic=True)
        self.assertIn("sub: float32[s1] = operator.sub(s7, s0)", snapshot(graph))
