"""Correct tests in ordinary Python. Each passes eagerly, and its compiled twin must too.

A test whose name starts with `test_value` checks a computed value against a literal or an eager
reference, so a backend that corrupts its graphs must fail it. Those of `Limits` may fail compiled.
"""

import contextlib
import copy
import functools
import io
import itertools
import math
import operator
import pickle
import random
import warnings
from collections import OrderedDict
from unittest import mock

import checks
import library
import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from torchtestkit import TestCase


def ones_layer(inputs=2, outputs=1):
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.ones_(layer.weight)
    return layer


def numpy_softmax(x):
    exponentials = np.exp(x.double().numpy())
    return exponentials / exponentials.sum()


class Operations(TestCase):
    def test_value_of_each_zero(self):
        for zero, expected in ((0.0, 1), (-0.0, -1)):
            self.assertEqual(torch.ones(1).copysign(zero), [expected])

    def test_value_of_arithmetic(self):
        x = torch.tensor([1.0, 2.0])
        self.assertEqual(-(x * 3 + 1) / 2, [-2, -3.5])

    def test_value_of_a_matmul(self):
        a = torch.arange(4.0).view(2, 2)
        self.assertEqual(a @ a.T, torch.tensor([[1.0, 3], [3, 13]]))

    def test_value_of_a_comparison(self):
        self.assertEqual(torch.tensor([1, 5]) > 2, [False, True])

    def test_value_in_a_bare_assert(self):
        x = torch.tensor([1, 2])
        assert (x * 2 == torch.tensor([2, 4])).all()

    def test_value_in_assert_true(self):
        x = torch.tensor([1.0, 4.0])
        self.assertTrue(torch.allclose(x.sqrt(), torch.tensor([1.0, 2.0])))

    def test_value_of_a_slice(self):
        self.assertEqual(torch.arange(6).view(2, 3)[1, ::2], [3, 5])

    def test_value_of_a_mask(self):
        x = torch.tensor([1.0, -2.0, 3.0])
        self.assertEqual(x[torch.tensor([True, False, True])], [1, 3])

    def test_value_of_a_reshape(self):
        x = torch.arange(4)
        self.assertEqual(x.reshape(2, 2), torch.arange(4).reshape(2, 2))

    def test_value_of_named_results(self):
        best = torch.tensor([[1.0, 3], [4, 2]]).max(dim=1)
        self.assertEqual([best.values, best.indices], [[3, 4], [1, 0]])

    def test_value_of_unpacked_chunks(self):
        x = torch.arange(4.0)
        first, second = x.chunk(2)
        self.assertEqual([first, second], [[0, 1], [2, 3]])

    def test_value_of_einsum(self):
        self.assertEqual(torch.einsum("i,i->", torch.ones(3), torch.arange(3.0)), 3)

    def test_value_of_a_stack(self):
        self.assertEqual(torch.stack([torch.zeros(1), torch.ones(1)]), [[0], [1]])

    def test_value_of_linspace(self):
        self.assertEqual(torch.linspace(0, 1, 3), [0, 0.5, 1])

    def test_value_of_a_solve(self):
        self.assertEqual(torch.linalg.solve(torch.eye(2), torch.tensor([1.0, 2])), [1, 2])

    def test_value_of_builtins(self):
        self.assertEqual(abs(torch.tensor(-2.0)), 2)

    def test_value_of_a_reduce(self):
        parts = [torch.tensor(2.0), torch.tensor(3.0)]
        self.assertEqual(functools.reduce(operator.mul, parts), 6)

    def test_value_of_a_partial(self):
        clamp = functools.partial(torch.clamp, min=0)
        self.assertEqual(clamp(torch.tensor([-1.0, 1])), [0, 1])

    def test_value_as_an_item(self):
        self.assertAlmostEqual(torch.ones(4).mean().exp().item(), math.e, places=5)

    def test_type_promotion(self):
        self.assertEqual((torch.ones(1, dtype=torch.int32) * 0.5).dtype, torch.float32)

    def test_a_sweep_over_shapes(self):
        for shape in itertools.product([0, 1, 3], repeat=2):
            self.assertEqual(torch.ones(shape).t().shape, shape[::-1])

    def test_under_autocast(self):
        with torch.autocast("cpu", torch.bfloat16):
            self.assertEqual(ones_layer()(torch.ones(2)).dtype, torch.bfloat16)


class InPlace(TestCase):
    def test_a_dropout_that_is_off_returns_its_input(self):
        for x in (torch.ones(2), torch.ones(2, requires_grad=True)):
            self.assertIs(nn.Dropout().eval()(x), x)
            self.assertIs(F.dropout(x, p=0.0), x)

    def test_a_cached_tensor_is_made_once(self):
        library.cached_range.cache_clear()
        self.assertIs(library.cached_range(3), library.cached_range(3))

    def test_value_of_a_gradient_through_chunks(self):
        x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
        first, second, _ = (x * 2).chunk(3)
        (first * second).sum().backward()
        self.assertEqual(x.grad, [8, 4, 0])

    def test_value_of_an_augmented_name(self):
        x = alias = torch.ones(2)
        x += 2
        self.assertIs(x, alias)
        self.assertEqual(alias, [3, 3])

    def test_value_of_an_augmented_item(self):
        x = torch.zeros(3)
        x[1:] += 2
        self.assertEqual(x, [0, 2, 2])

    def test_value_of_an_augmented_attribute(self):
        self.total = torch.zeros(())
        for n in range(3):
            self.total += n
        self.assertEqual(self.total, 3)

    def test_value_of_an_assignment(self):
        x = torch.zeros(2, 2)
        x[0], x[1, 1] = 1, 5
        self.assertEqual(x, [[1, 1], [0, 5]])

    def test_value_through_a_view(self):
        x = torch.zeros(4)
        x.view(2, 2)[0].add_(1)
        self.assertEqual(x, [1, 1, 0, 0])

    def test_value_in_an_out_argument(self):
        out = torch.empty(2)
        torch.add(torch.ones(2), 1, out=out)
        self.assertEqual(out, [2, 2])

    def test_value_that_a_function_changes(self):
        x = torch.ones(2)
        self.assertIs(library.scale_in_place(x, 3), x)
        self.assertEqual(x, [3, 3])

    def test_value_read_before_it_changes(self):
        x = torch.ones(2)
        self.assertEqual((x + 1) * library.scale_in_place(x, 3), [6, 6])

    def test_a_view_shares_memory(self):
        x = torch.zeros(2, 3)
        view = x.t()
        self.assertEqual(view.data_ptr(), x.data_ptr())
        self.assertFalse(view.is_contiguous())

    def test_the_input_is_left_alone(self):
        x = torch.randn(3)
        before = x.clone()
        library.normalise(x)
        self.assertEqual(x, before)

    def test_memory_shared_with_numpy(self):
        array = np.zeros(2)
        torch.from_numpy(array).add_(1)
        self.assertTrue(array.all())

    def test_an_in_place_change_of_shape(self):
        x = torch.ones(2, 3)
        x.unsqueeze_(0)
        self.assertEqual(x.shape, (1, 2, 3))


class Autograd(TestCase):
    def test_value_of_a_gradient(self):
        x = torch.tensor([1.0, 2.0], requires_grad=True)
        loss = (x**2).sum()
        loss.backward()
        self.assertEqual([loss, x.grad], [5, [2, 4]])

    def test_gradients_accumulate(self):
        x = torch.ones(2, requires_grad=True)
        for _ in range(3):
            (x * 2).sum().backward()
        self.assertEqual(x.grad, [6, 6])

    def test_a_graph_is_retained(self):
        x = torch.ones(2, requires_grad=True)
        for retain in (False, True):
            x.grad = None
            loss = library.normalise(x * x).sum() + x.sum()
            loss.backward(retain_graph=retain)
        loss.backward()
        self.assertEqual(x.grad, [2, 2])

    def test_an_intermediate_keeps_its_gradient(self):
        x = torch.ones(2, requires_grad=True)
        y = x * 3
        y.retain_grad()
        (y * 2).sum().backward()
        self.assertEqual(y.grad, [2, 2])

    def test_a_frozen_layer_gets_none(self):
        model = library.Mlp()
        model.first.requires_grad_(False)
        model(torch.ones(3)).sum().backward()
        self.assertIsNone(model.first.weight.grad)

    def test_an_unused_head_gets_none(self):
        model = library.TwoHeads()
        left, _ = model(torch.ones(2))
        left.sum().backward()
        self.assertIsNone(model.right.weight.grad)
        self.assertIsNotNone(model.trunk.weight.grad)

    def test_a_gradient_of_zero_is_not_none(self):
        model = library.TwoHeads()
        left, _ = model(torch.ones(2))
        (left * 0).sum().backward()
        self.assertEqual(model.left.weight.grad, [[0, 0]])

    def test_an_unused_input_is_allowed(self):
        x, unused = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
        gradients = torch.autograd.grad(x * 2, [x, unused], allow_unused=True)
        self.assertIsNone(gradients[1])

    def test_no_grad(self):
        model = library.Mlp()
        self.assertTrue(model(torch.ones(3)).requires_grad)
        with torch.no_grad():
            self.assertFalse(model(torch.ones(3)).requires_grad)

    def test_value_in_inference_mode(self):
        layer = ones_layer()
        with torch.inference_mode():
            self.assertEqual(layer(torch.ones(2)), [2])

    def test_a_custom_function(self):
        x = torch.ones(2, requires_grad=True)
        library.Reversed.apply(x).sum().backward()
        self.assertEqual(x.grad, [-1, -1])

    def test_gradcheck(self):
        x = torch.randn(3, dtype=torch.float64, requires_grad=True)
        self.assertTrue(torch.autograd.gradcheck(library.normalise, (x,)))
        self.assertEqual(library.normalise(x).shape, (3,))

    def test_checkpointing(self):
        layer, x = ones_layer(), torch.ones(2, requires_grad=True)
        checkpoint(layer, x, use_reentrant=False).sum().backward()
        self.assertEqual(x.grad, [1, 1])

    def test_value_of_vmap(self):
        self.assertEqual(torch.vmap(torch.dot)(torch.ones(2, 3), torch.ones(2, 3)), [3, 3])

    def test_value_of_func_grad(self):
        self.assertEqual(torch.func.grad(lambda x: x**3)(torch.tensor(2.0)), 12)

    def test_a_vector_jacobian_product(self):
        _, pull_back = torch.func.vjp(torch.sin, torch.zeros(1))
        self.assertEqual(pull_back(torch.ones(1) * 2), ([2],))

    def test_hooks_on_saved_tensors(self):
        x, packed = torch.ones(2, requires_grad=True), []
        with torch.autograd.graph.saved_tensors_hooks(packed.append, lambda _: packed[0]):
            x.exp()
        self.assertEqual(len(packed), 1)

    def test_clipping(self):
        layer = ones_layer()
        layer(torch.tensor([3.0, 4.0])).sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
        self.assertEqual(layer.weight.grad, [[0.6, 0.8]])

    def test_a_second_backward_raises(self):
        x = torch.ones(2, requires_grad=True)
        loss = x.exp().sum()
        loss.backward()
        with self.assertRaisesRegex(RuntimeError, "second time"):
            loss.backward()


class Modules(TestCase):
    def test_value_of_a_layer(self):
        self.assertEqual(ones_layer(3)(torch.arange(3.0)), [3])

    def test_value_against_an_eager_reference(self):
        model, x = library.Mlp(), torch.randn(2, 3)
        with self.eager():
            expected = model(x)
        self.assertEqual(model(x), expected)

    def test_value_of_a_method(self):
        model = library.Mlp()
        self.assertEqual(model.encode(torch.zeros(3)), np.tanh(model.first.bias.detach().numpy()))

    def test_value_of_a_local_class(self):
        class Shift(nn.Module):
            def __init__(self, by):
                super().__init__()
                self.by = by

            def forward(self, x):
                return x + self.by

        self.assertEqual(Shift(2)(torch.zeros(1)), [2])

    def test_value_of_a_mapped_module(self):
        self.assertEqual(list(map(library.Doubler(), [torch.ones(()), torch.zeros(())])), [2, 0])

    def test_value_of_running_statistics(self):
        norm = nn.BatchNorm1d(1, momentum=1.0)
        self.assertEqual(norm(torch.tensor([[1.0], [3.0]])), [[-1], [1]], atol=1e-3, rtol=0)
        self.assertEqual([norm.running_mean, norm.num_batches_tracked], [[2], 1])

    def test_value_of_a_loss(self):
        loss = nn.CrossEntropyLoss()(torch.zeros(1, 4), torch.tensor([2]))
        self.assertEqual(loss, math.log(4))

    def test_value_of_a_callable_object(self):
        average = library.Average(0.5)
        average.update(torch.ones(2))
        self.assertEqual(average(torch.ones(2)), [0.75, 0.75])

    def test_value_that_a_library_makes(self):
        self.assertEqual(library.causal_mask(2), [[1, 0], [1, 1]])

    def test_value_of_an_evaluation_loop(self):
        self.assertEqual(library.evaluate(ones_layer(), [torch.ones(2)] * 2), 4)

    def test_train_and_eval(self):
        model, x = library.Mlp(dropout=0.5), torch.ones(16, 3)
        self.assertNotEqual(model(x), model(x))
        model.eval()
        self.assertEqual(model(x), model(x))

    def test_a_lazy_layer(self):
        layer = nn.LazyLinear(2)
        layer(torch.ones(5))
        self.assertEqual(layer.weight.shape, (2, 5))

    def test_a_recurrent_layer(self):
        output, _ = nn.GRU(2, 3)(torch.ones(4, 1, 2))
        self.assertEqual(output[-1].shape, (1, 3))

    def test_a_smoke_test_of_a_convolution(self):
        nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten())(torch.randn(1, 1, 4, 4))

    def test_a_smoke_test_of_a_backward_pass(self):
        nn.MultiheadAttention(4, 2)(*[torch.randn(3, 4)] * 3)[0].sum().backward()

    def test_value_after_a_change_of_dtype(self):
        layer = ones_layer()
        for dtype in (torch.float32, torch.float64):
            self.assertEqual(layer.to(dtype)(torch.ones(2, dtype=dtype)), [2])


class Hooks(TestCase):
    def test_value_that_a_hook_sees(self):
        model, seen = nn.Sequential(ones_layer(), library.Doubler()), {}
        model[0].register_forward_hook(lambda module, args, output: seen.update(first=output))
        model(torch.ones(2))
        self.assertEqual(seen, {"first": [2]})

    def test_a_hook_is_added_and_removed(self):
        layer, calls, counts = ones_layer(), [], []
        for step in range(3):
            if step == 1:
                handle = layer.register_forward_hook(lambda *_: calls.append(1))
            if step == 2:
                handle.remove()
            layer(torch.ones(2))
            counts.append(len(calls))
        self.assertEqual(counts, [0, 1, 1])

    def test_value_after_a_pre_hook(self):
        layer = ones_layer()
        layer.register_forward_pre_hook(lambda module, args: (args[0] * 10,))
        self.assertEqual(layer(torch.ones(2)), [20])

    def test_a_hook_that_asserts(self):
        model = library.Mlp()
        model.first.register_forward_hook(lambda m, args, y: self.assertEqual(y.shape, (4,)))
        model(torch.ones(3))

    def test_a_tensor_hook(self):
        x = torch.ones(2, requires_grad=True)
        y = x * 2
        y.register_hook(lambda gradient: gradient * 5)
        y.sum().backward()
        self.assertEqual(x.grad, [10, 10])

    def test_a_backward_hook(self):
        layer, seen = ones_layer(), []
        layer.register_full_backward_hook(lambda module, given, received: seen.extend(received))
        (layer(torch.ones(2, requires_grad=True)) * 3).sum().backward()
        self.assertEqual(seen, [[3]])

    def test_a_global_hook(self):
        layer, seen = library.Doubler(), []
        for hooked in (False, True):
            if hooked:
                hook = nn.modules.module.register_module_forward_hook(lambda *_: seen.append(1))
                self.addCleanup(hook.remove)
            layer(torch.ones(1))
        self.assertEqual(seen, [1])


class State(TestCase):
    def test_a_state_dict_round_trip(self):
        model, other, buffer = library.Mlp(), library.Mlp(), io.BytesIO()
        torch.save(model.state_dict(), buffer)
        buffer.seek(0)
        other.load_state_dict(torch.load(buffer))
        self.assertEqual(other(torch.ones(3)), model(torch.ones(3)))

    def test_a_forward_pass_changes_nothing(self):
        model = library.Mlp()
        before = library.snapshot(model)
        model(torch.ones(3))
        self.assertIsInstance(before, OrderedDict)
        self.assertEqual(model.state_dict(), before)

    def test_a_copy_is_independent(self):
        layer = ones_layer()
        layer(torch.ones(2))
        twin = copy.deepcopy(layer)
        with torch.no_grad():
            twin.weight.mul_(2)
        self.assertEqual([layer.weight, twin.weight], [[[1, 1]], [[2, 2]]])

    def test_value_after_pickling(self):
        layer = ones_layer()
        layer(torch.ones(2))
        self.assertEqual(pickle.loads(pickle.dumps(layer))(torch.ones(2)), [2])

    def test_value_after_a_step(self):
        layer = ones_layer()
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
        layer.weight.grad = torch.ones(1, 2)
        optimizer.step()
        self.assertEqual(layer.weight, [[0.5, 0.5]])

    def test_adam_keeps_its_state(self):
        layer = ones_layer()
        optimizer = torch.optim.Adam(layer.parameters())
        for _ in range(2):
            library.train_step(layer, optimizer, torch.ones(2), torch.zeros(1))
        self.assertEqual(optimizer.state_dict()["state"][0]["step"], 2)

    def test_value_under_a_schedule(self):
        weight = nn.Parameter(torch.zeros(()))
        optimizer = torch.optim.SGD([weight], lr=1.0)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for _ in range(3):
                weight.grad = torch.ones(())
                optimizer.step()
                schedule.step()
        self.assertEqual(weight, -1.75)

    def test_a_step_with_a_closure(self):
        x = torch.zeros(1, requires_grad=True)
        optimizer = torch.optim.LBFGS([x])

        def closure():
            optimizer.zero_grad()
            loss = ((x - 3) ** 2).sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        self.assertEqual(x, [3], atol=1e-3, rtol=0)

    def test_training_lowers_the_loss(self):
        model, data = library.Mlp(), TensorDataset(torch.randn(4, 3), torch.ones(4, 2))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        losses = [
            library.train_step(model, optimizer, x, y)
            for _ in range(10)
            for x, y in DataLoader(data, batch_size=4)
        ]
        self.assertLess(losses[-1], losses[0])


class References(TestCase):
    def test_value_against_numpy(self):
        x = torch.randn(5)
        np.testing.assert_allclose(x.softmax(0).numpy(), numpy_softmax(x), rtol=1e-5)

    def test_value_in_float64(self):
        self.assertEqual(torch.arange(4, dtype=torch.float64) / 3, np.arange(4) / 3, atol=1e-15)

    def test_value_against_a_median(self):
        x = torch.tensor([1.0, 2, 3, 4])
        self.assertEqual(x.quantile(0.5).item(), np.median(x.numpy()))

    def test_value_against_a_python_loop(self):
        x = torch.randn(4)
        self.assertEqual(x.cumsum(0), list(itertools.accumulate(x.tolist())))

    def test_value_with_an_array_as_index(self):
        self.assertEqual(torch.arange(3.0)[np.array([2, 0])] * 2, [4, 0])


class Mocks(TestCase):
    def test_value_with_a_mocked_clock(self):
        with mock.patch("time.time", side_effect=[1.0, 4.0]):
            self.assertEqual(library.timed_sum(torch.ones(2)), (2, 3.0))

    def test_value_of_self_compile_with_a_mocked_clock(self):
        timed_sum = self.compile(library.timed_sum)
        with mock.patch("time.time", side_effect=[1.0, 4.0]):
            self.assertEqual(timed_sum(torch.ones(2)), (2, 3.0))

    def test_a_backward_pass_with_a_mocked_clock(self):
        layer = ones_layer()
        with mock.patch("time.time_ns") as clock, mock.patch("time.perf_counter") as counter:
            layer(torch.ones(2)).sum().backward()
        self.assertEqual([clock.call_count, counter.call_count], [0, 0])

    @mock.patch("library.noise", return_value=torch.ones(2))
    def test_value_with_a_mocked_function(self, noise):
        self.assertEqual(library.noisy(torch.ones(2)), [2, 2])
        noise.assert_called_once()

    def test_value_with_a_mock_of_torch(self):
        with mock.patch("torch.randn_like", lambda x: torch.full_like(x, 5)):
            self.assertEqual(library.noisy(torch.ones(2)), [6, 6])

    def test_value_when_cuda_is_faked(self):
        with mock.patch("torch.cuda.is_available", lambda: True):
            self.assertEqual(torch.ones(1) * (2 if torch.cuda.is_available() else 3), [2])

    def test_value_given_to_a_callback(self):
        callback = mock.Mock()
        for _ in range(2):
            library.notify(torch.ones(1), callback)
        self.assertEqual([call.args for call in callback.mock_calls], [([2],), ([2],)])

    def test_a_spy_on_a_layer(self):
        model = library.Mlp()
        with mock.patch.object(model.first, "forward", wraps=model.first.forward) as spy:
            model(torch.ones(3))
        self.assertEqual(spy.call_count, 1)

    def test_value_while_open_is_mocked(self):
        with mock.patch("builtins.open", mock.mock_open(read_data="3")) as opened:
            with open("factor.txt") as file:
                factor = int(file.read())
            self.assertEqual(library.Doubler()(torch.ones(1)) * factor, [6])
        opened.assert_called_once_with("factor.txt")


class Warnings(TestCase):
    def test_value_under_assert_warns(self):
        with self.assertWarnsRegex(DeprecationWarning, "old_double"):
            self.assertEqual(library.old_double(torch.ones(1)), [2])

    def test_each_call_warns_once(self):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            for _ in range(3):
                F.mse_loss(torch.ones(2, 1), torch.ones(2))
        self.assertEqual([warning.category for warning in seen], [UserWarning] * 3)

    def test_a_warning_of_a_kernel(self):
        with self.assertWarnsRegex(UserWarning, "degrees of freedom"):
            torch.ones(1).var()

    def test_no_warning(self):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            library.Mlp()(torch.ones(3, requires_grad=True) * 2).sum().backward()
        self.assertEqual(seen, [])

    def test_a_warning_names_the_test(self):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            library.old_double(torch.ones(1))
        self.assertEqual([warning.filename for warning in seen], [__file__])


class Randomness(TestCase):
    def test_a_seed_repeats(self):
        outputs = []
        for _ in range(2):
            torch.manual_seed(1)
            outputs.append(library.noisy(torch.zeros(3)))
        self.assertEqual(*outputs)

    def test_value_of_dropout(self):
        torch.manual_seed(1)
        with self.eager():
            expected = F.dropout(torch.ones(16)), torch.rand(2)
        torch.manual_seed(1)
        self.assertEqual((F.dropout(torch.ones(16)), torch.rand(2)), expected)

    def test_a_generator_of_its_own(self):
        first, second = (torch.randn(2, generator=torch.Generator().manual_seed(3)) for _ in "ab")
        self.assertEqual(first - second, [0, 0])

    def test_pythons_random_numbers_are_left_alone(self):
        state = random.getstate()
        library.Mlp()(torch.ones(3))
        self.assertEqual(random.getstate(), state)

    def test_value_of_a_distribution(self):
        normal = torch.distributions.Normal(0.0, 1.0)
        self.assertEqual(normal.log_prob(torch.zeros(())), -0.5 * math.log(2 * math.pi))
        with self.assertRaises(ValueError):
            torch.distributions.Normal(0.0, -1.0)


class Python(TestCase):
    __factor = 3

    def check_double(self, x, expected):
        for actual, wanted in zip(x * 2, expected, strict=True):
            self.assertEqual(actual, wanted)

    def test_value_in_a_method_that_checks(self):
        self.check_double(torch.ones(2), [2, 2])

    def test_value_in_another_modules_helper(self):
        checks.check_square(self, torch.tensor([3.0]), [9])

    def test_value_in_a_helper_with_a_bare_assert(self):
        checks.check_total(torch.ones(3), 3)

    def test_value_in_a_decorated_helper(self):
        checks.check_output(ones_layer(), torch.ones(2), torch.tensor([2.0]))

    def test_value_in_a_nested_function(self):
        def check(n):
            self.assertEqual(torch.ones(n).sum(), n)

        check(2)

    def test_value_of_a_closure(self):
        x = torch.ones(2)

        def tripled():
            return x * self.__factor

        self.assertEqual(tripled(), [3, 3])

    def test_value_in_subtests(self):
        for power in (1, 2):
            with self.subTest(power=power):
                self.assertEqual(torch.tensor(3.0) ** power, 3**power)

    @settings(max_examples=4, deadline=None, database=None)
    @given(st.integers(1, 5))
    def test_value_in_a_property(self, n):
        self.assertEqual(torch.ones(n).sum(), n)

    def test_value_in_comprehensions(self):
        squares = {n: torch.tensor(n).square() for n in range(3)}
        self.assertEqual([last := square for square in squares.values()], [0, 1, 4])
        self.assertEqual(last, 4)

    def test_value_from_a_generator(self):
        self.assertEqual(list(library.running_totals(torch.ones(3))), [1, 2, 3])

    def test_value_from_a_context_manager(self):
        @contextlib.contextmanager
        def shifted(x):
            x += 1
            yield x
            x -= 1

        with shifted(torch.zeros(1)) as x:
            self.assertEqual(x, [1])

    def test_value_in_a_while_loop(self):
        x, steps = torch.tensor(8.0), 0
        while x > 1 and steps < 9:
            x, steps = x / 2, steps + 1
        self.assertEqual(steps, 3)

    def test_value_after_a_caught_error(self):
        try:
            result = torch.ones(2, 3) @ torch.ones(2, 3)
        except RuntimeError as error:
            self.assertIn("mat1 and mat2 shapes cannot be multiplied", str(error))
            result = torch.ones(1) * 2
        self.assertEqual(result, [2])

    def test_an_index_error_keeps_its_type(self):
        with contextlib.suppress(IndexError):
            nn.Embedding(2, 2)(torch.tensor([5]))
            self.fail("no error")

    def test_value_beside_an_expected_error(self):
        self.assertEqual(library.checked_sqrt(torch.tensor([4.0])), [2])
        with self.assertRaisesRegex(ValueError, "negative"):
            library.checked_sqrt(torch.tensor([-4.0]))

    def test_only_an_error(self):
        self.assertRaises(RuntimeError, library.Mlp(), torch.ones(7))

    def test_only_a_constructor(self):
        self.assertEqual(sum(p.numel() for p in library.Mlp().parameters()), 26)

    def test_value_through_locals(self):
        x = torch.ones(1) * 2
        self.assertEqual(eval("x"), [2])
        self.assertIs(locals()["x"], x)

    def test_value_that_is_printed(self):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            print(f"{torch.ones(2).sum():.1f}")
        self.assertEqual(output.getvalue(), "2.0\n")


class Limits(TestCase):
    def test_caught_errors(self):
        self.assertEqual(library.factor_or_zeros(-torch.eye(2)), torch.zeros(2, 2))

    def test_a_gradient_from_inside_a_call(self):
        model = library.Tapped(1, 1)
        output = model(torch.ones(1))
        model.hidden.retain_grad()
        output.backward()
        self.assertEqual(model.hidden.grad, [3])

    def test_double_backward(self):
        x = torch.tensor(2.0, requires_grad=True)
        (first,) = torch.autograd.grad(x**3, x, create_graph=True)
        self.assertEqual(torch.autograd.grad(first, x)[0], 12)

    def test_forward_mode(self):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(torch.ones(1, requires_grad=True), torch.ones(1))
            self.assertEqual(forward_ad.unpack_dual(dual * 3).tangent, [3])

    def test_one_autograd_node(self):
        with self.subTest("a subtest lets no exception out"):
            y = torch.ones(1, requires_grad=True) * 2
            self.assertEqual(y.grad_fn.name(), "MulBackward0")
