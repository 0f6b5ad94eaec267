"""Uses torch's other base classes in the old way. A test named `wrong` must not pass."""

import logging
import sys

import torch
import torch._dynamo.test_case
import torch.distributed as dist
from torch._inductor.test_case import TestCase as InductorTestCase
from torch.testing._internal.common_distributed import (
    MultiThreadedTestCase,
    spawn_threads_and_init_comms,
)
from torch.testing._internal.common_nn import NNTestCase
from torch.testing._internal.common_utils import NoTest, TestCase, parametrize, run_tests, swap
from torch.testing._internal.common_utils import instantiate_parametrized_tests as instantiate
from torch.testing._internal.jit_utils import JitTestCase
from torch.testing._internal.logging_utils import LoggingTestCase, make_logging_test


def double(x):
    return x * 2


class Hidden(NoTest):
    def test_wrong(self):
        raise AssertionError


class Dynamo(torch._dynamo.test_case.TestCase):
    def test_a_counts(self):
        torch.compile(double, backend="eager")(torch.ones(1))
        self.assertEqual(torch._dynamo.utils.counters["stats"]["unique_graphs"], 1)

    test_b_starts_afresh = test_a_counts


class Inductor(InductorTestCase):
    def test_caches(self):
        self.assertTrue(torch._inductor.config.fx_graph_cache)


class Logging(LoggingTestCase):
    @make_logging_test(dynamo=logging.INFO)
    def test_records(self, records):
        torch.compile(double, backend="eager")(torch.ones(1))
        self.assertIn("double", self.getRecord(records, "start tracing").getMessage())
        self.assertFalse(self.hasRecord(records, "no such text"))


@instantiate
class Jit(JitTestCase):
    @parametrize("size", [1, 2])
    def test_helper(self, size):
        with self.capture_stderr() as printed:  # torch 2.16 has no other helper left.
            print(size, file=sys.stderr)
        self.assertEqual(printed, [f"{size}\n"])

    def test_wrong(self):
        self.assertEqual(double(torch.ones(1)), [3])


class Jacobian(NNTestCase):
    factor = 1

    def _forward(self, module, x):
        return module(*x) if isinstance(x, tuple) else module(x)

    def _backward(self, module, x, output, grad):
        output.backward(grad * self.factor, retain_graph=True)
        return x.grad

    def _get_parameters(self, module):
        return list(module.parameters()), [p.grad for p in module.parameters()]

    def _zero_grad_parameters(self, module):
        module.zero_grad(set_to_none=False)

    def test_right(self):
        module = torch.nn.Linear(2, 3).double()
        module(x := torch.ones(2, dtype=torch.float64, requires_grad=True)).sum().backward()
        self.check_jacobian(module, x)

    def test_wrong(self):
        self.factor = 2
        self.test_right()


class Threads(MultiThreadedTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_threads()

    def test_collectives(self):
        dist.all_reduce(x := torch.tensor([self.rank + 1.0]))
        dist.all_gather(parts := [torch.zeros(1), torch.zeros(1)], x * self.rank)
        dist.broadcast(y := torch.tensor([self.rank]), 1)
        dist.reduce_scatter_tensor(z := torch.zeros(1), torch.tensor([1.0, 2.0]))
        dist.all_to_all_single(w := torch.zeros(2), torch.tensor([0.0, 1.0]) + 2 * self.rank)
        self.assertEqual(torch.cat([x, *parts, y]), [3, 0, 3, 1])
        self.assertEqual(torch.cat([z, w]), [2 * self.rank + 2, self.rank, self.rank + 2])

    def test_uneven_parts(self):
        sent, taken = torch.tensor([1, 2]), torch.tensor([1, 1]) * (self.rank + 1)
        dist.all_to_all_single(x := torch.zeros(taken.sum()), torch.arange(3.0), taken, sent)
        self.assertEqual(x, [1, 2, 1, 2] if self.rank else [0, 0])

    def test_wrong(self):
        self.assertEqual(self.rank, 0)
        dist.barrier()


@instantiate
class Plain(TestCase):
    @swap([True, False])
    @parametrize("size", [1])
    def test_swap(self, size):
        is_on = torch.__future__.get_swap_module_params_on_conversion()
        self.assertIn(f"swap_{is_on}", self.id())

    @spawn_threads_and_init_comms(world_size=3)
    def test_threads(self):
        dist.all_gather_object(ranks := [None] * 3, dist.get_rank())
        self.assertEqual(ranks, [0, 1, 2])

    def test_expected(self):
        self.assertExpected("stored\n", "part")

    def test_wrong_text(self):
        self.assertExpected("other\n")

    def test_wrong_file(self):
        self.assertExpected("")

    def test_almost(self):
        self.assertGreaterAlmostEqual(1.0, 1.0 + 1e-9)
        self.assertEqualBroadcasting(torch.ones(2, 2), 1)


if __name__ == "__main__":
    run_tests()
