"""Tests that find a bug, in themselves or in the code under test. No twin of theirs may pass."""

import copy
import warnings
from unittest import mock

import checks
import library
import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from torchtestkit import TestCase


def run_and_discard(model, x):
    model(x)


@torch.compile(backend=lambda graph, inputs: lambda *args: [y + 9 for y in graph(*args)])
def miscompiled(x):
    return x * 2


torch.distributions.Distribution.set_default_validate_args(True)  # That decorator turned it off.


class UnusedResults(TestCase):
    def test_an_id_out_of_range(self):
        nn.Embedding(3, 2)(torch.tensor([3]))

    def test_only_the_shape_is_used(self):
        self.assertEqual(nn.Embedding(3, 2)(torch.tensor([3])).shape, (1, 2))

    def test_a_function_uses_only_the_shape(self):
        self.assertEqual(library.looked_up_shape(nn.Embedding(3, 2), torch.tensor([3])), (1, 2))

    def test_a_function_discards_the_result(self):
        torch.ones(1).add(1)
        run_and_discard(nn.Embedding(3, 2), torch.tensor([3]))

    def test_a_target_out_of_range(self):
        F.cross_entropy(torch.zeros(1, 2), torch.tensor([2]))

    def test_a_singular_matrix(self):
        torch.linalg.inv(torch.zeros(2, 2) * 2)

    def test_a_division_by_zero(self):
        torch.ones(1, dtype=torch.int64) // torch.zeros(1, dtype=torch.int64)

    def test_shapes_that_do_not_fit(self):
        library.Mlp()(torch.ones(5))

    def test_dtypes_that_do_not_fit(self):
        library.Mlp()(torch.ones(3, dtype=torch.float64))

    def test_an_asynchronous_assert(self):
        torch._assert_async((torch.ones(2) * 2 < 0).all())

    def test_a_check_in_the_library(self):
        library.checked_sqrt(-torch.ones(1))

    def test_a_parameter_of_nan(self):
        torch.distributions.Normal(torch.zeros(1) / 0, 1.0).sample()


class Aliases(TestCase):
    def test_a_write_after_dropout_reaches_the_input(self):
        x = torch.ones(2)
        library.shifted_after_dropout(x)
        self.assertEqual(x, [1, 1])

    def test_a_write_after_dropout_reaches_a_leaf(self):
        library.shifted_after_dropout(torch.ones(2, requires_grad=True))

    def test_a_write_to_a_chunk(self):
        first, _ = (torch.ones(2, requires_grad=True) * 2).chunk(2)
        first.mul_(2)

    def test_a_write_to_a_cached_tensor(self):
        x = torch.ones(2)
        self.assertEqual(library.spoils_the_cache(x), library.spoils_the_cache(x))


class Autograd(TestCase):
    def test_a_detached_layer(self):
        first, second = nn.Linear(2, 2), nn.Linear(2, 2)
        second(first(torch.ones(2)).detach()).sum().backward()
        self.assertIsNotNone(first.weight.grad)

    def test_a_head_that_the_loss_forgets(self):
        model = library.TwoHeads()
        model(torch.ones(2))[0].sum().backward()
        for name, parameter in model.named_parameters():
            self.assertIsNotNone(parameter.grad, name)

    def test_a_branch_that_the_loss_forgets(self):
        layer, x = nn.Linear(2, 2), torch.ones(2, requires_grad=True)
        used, _ = (lambda a, b: (a * 2, b * 2))(x, layer(x))
        used.sum().backward()
        self.assertIsNotNone(layer.weight.grad)

    def test_a_gradient_of_an_unused_parameter(self):
        model = library.TwoHeads()
        torch.autograd.grad(model(torch.ones(2))[0], model.right.weight)

    def test_a_saved_tensor_is_changed(self):
        x = torch.ones(2, requires_grad=True)
        y = x.exp()
        y += 1
        y.sum().backward()

    def test_a_leaf_is_changed_in_place(self):
        x = torch.ones(2, requires_grad=True)
        x += 1

    def test_a_second_backward(self):
        loss = library.Mlp()(torch.ones(3)).sum()
        loss.backward()
        loss.backward()

    def test_gradients_are_not_cleared(self):
        x = torch.ones(1, requires_grad=True)
        for _ in range(2):
            (x * 2).sum().backward()
            self.assertEqual(x.grad, [2])

    def test_a_gradient_of_nan(self):
        x = torch.zeros(1, requires_grad=True)
        (x.sqrt() * 0).sum().backward()
        self.assertFalse(x.grad.isnan().any())

    def test_a_backward_under_no_grad(self):
        with torch.no_grad():
            loss = library.Mlp()(torch.ones(3)).sum()
        loss.backward()


class State(TestCase):
    def test_statistics_move_in_training(self):
        norm = nn.BatchNorm1d(2)
        before = copy.deepcopy(norm.state_dict())
        norm(torch.randn(4, 2))
        for name, value in before.items():
            self.assertEqual(norm.state_dict()[name], value)

    def test_a_librarys_snapshot_shows_it(self):
        norm = nn.BatchNorm1d(2)
        before = library.snapshot(norm)
        norm(torch.randn(4, 2))
        for name, value in before.items():
            self.assertEqual(norm.state_dict()[name], value)

    def test_a_state_dict_is_no_copy(self):
        layer = nn.Linear(2, 1)
        before, optimizer = layer.state_dict(), torch.optim.SGD(layer.parameters(), lr=1.0)
        library.train_step(layer, optimizer, torch.ones(2), torch.ones(1))
        self.assertNotEqual(layer.weight, before["weight"])

    def test_the_optimizer_has_another_model(self):
        layer, optimizer = nn.Linear(2, 1), torch.optim.SGD(nn.Linear(2, 1).parameters(), lr=0.1)
        losses = [library.train_step(layer, optimizer, torch.ones(2), torch.ones(1)) for _ in "ab"]
        self.assertLess(losses[1], losses[0])

    def test_the_input_is_changed(self):
        x = torch.ones(2)
        library.scale_in_place(x, 2)
        self.assertEqual(x, [1, 1])

    def test_a_view_is_no_copy(self):
        x = torch.zeros(4)
        x[:2].add_(1)
        self.assertEqual(x, torch.zeros(4))

    def test_an_expanded_tensor_is_written(self):
        x = torch.zeros(1)
        x.expand(3).add_(torch.arange(3.0))

    def test_a_view_of_a_transpose(self):
        x = torch.ones(2, 3)
        x.t().view(6)

    def test_dropout_is_left_on(self):
        model, x = library.Mlp(dropout=0.5), torch.ones(16, 3)
        self.assertEqual(model(x), model(x))

    def test_the_seed_is_set_once(self):
        torch.manual_seed(0)
        self.assertEqual(library.noisy(torch.zeros(3)), library.noisy(torch.zeros(3)))


class HooksAndMocks(TestCase):
    def test_a_later_hook_asserts(self):
        layer = nn.Linear(2, 2)
        for hooked in (False, True):
            if hooked:
                layer.register_forward_hook(lambda m, args, y: self.assertEqual(y.shape, (9,)))
            layer(torch.ones(2))

    def test_a_hook_is_never_removed(self):
        layer, calls = nn.Linear(2, 2), []
        layer.register_forward_hook(lambda *_: calls.append(1))
        for _ in range(2):
            layer(torch.ones(2))
        self.assertEqual(len(calls), 1)

    def test_a_callback_is_called(self):
        library.notify(torch.ones(1), callback := mock.Mock())
        callback.assert_not_called()

    def test_a_mock_raises(self):
        with mock.patch("library.noise", side_effect=MemoryError):
            library.noisy(torch.ones(1) * 2)

    def test_the_clock_is_never_read(self):
        with mock.patch("time.time", return_value=0.0) as clock:
            library.normalise(torch.ones(2))
        clock.assert_called()

    def test_the_users_own_backend_is_wrong(self):
        self.assertEqual(miscompiled(torch.ones(1)), [2])

    def test_it_is_wrong_inside_a_function_too(self):
        self.assertEqual((lambda x: miscompiled(x) + 1)(torch.ones(1)), [3])


class Warnings(TestCase):
    def test_a_broadcast_is_an_error(self):
        with warnings.catch_warnings():
            for action in ("ignore", "error"):
                warnings.simplefilter(action)
                nn.MSELoss()(torch.ones(2, 1), torch.ones(2))

    def test_a_kernel_warns(self):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            torch.ones(1).std()
        self.assertEqual(seen, [])

    def test_the_warning_never_comes(self):
        with self.assertWarns(Warning):
            library.Mlp()(torch.ones(3, requires_grad=True) * 2)


class Python(TestCase):
    def test_float32_loses_a_digit(self):
        total = torch.tensor([1e8, 1.0]).sum()
        self.assertEqual(total.item(), float(np.sum(np.array([10**8, 1]) / 1)))

    def test_numpy_has_another_median(self):
        x = torch.tensor([1.0, 2, 3, 4])
        self.assertEqual(x.median().item(), np.median(x.numpy()))

    def test_a_generator_is_used_up(self):
        totals = library.running_totals(torch.ones(2))
        self.assertEqual(list(totals), list(totals))

    def test_the_last_subtest(self):
        for n in (0, 2, 3):
            with self.subTest(n=n):
                self.assertEqual(torch.tensor(n) * 2, n * n)

    @settings(max_examples=10, deadline=None, database=None)
    @given(st.integers(0, 3))
    def test_an_empty_example(self, n):
        self.assertEqual(torch.ones(n).mean(), 1)

    def test_a_helper_in_another_module(self):
        checks.check_total(torch.ones(3), 4)

    def test_a_bare_assert(self):
        assert (torch.ones(2) * 2 == 3).all()

    def test_the_error_never_comes(self):
        x = torch.ones(2) * 2
        with self.assertRaises(ValueError):
            library.checked_sqrt(x)

    def test_the_wrong_error_is_caught(self):
        x = torch.ones(2) * 2
        try:
            x[5]
        except RuntimeError:
            return
