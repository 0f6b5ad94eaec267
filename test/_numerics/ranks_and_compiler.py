"""A user's file: values of many kinds, across ranks and in `assertCompiledMatchesEager`."""

import collections
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

from torchtestkit import MultiProcessTestCase, TestCase, UsageError


def error():
    return float(torch.compiler.is_compiling())


def sine(x):
    return x.sin()


class Cache:
    def __init__(self, keys):
        self.keys = keys


class Forgetful(Cache):
    def __getstate__(self):
        return {"keys": torch.zeros(1)}


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * (1 + error())


class Stateful(nn.Module):
    def __init__(self, bug=None):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.bug, self.calls, self.seen = bug, 0, []

    def forward(self, x):
        self.calls += 1
        self.seen.append(x + (self.bug == "inputs") * error())
        y = self.norm(self.linear(x)) * self.calls + (self.bug == "outputs") * error()
        return Scaled.apply(y) if self.bug == "gradients" else y


def check_that_it_is_lent(test, prepare):
    model, x = prepare(Stateful()), torch.randn(3, 4)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    test.assertCompiledMatchesEager(model, x)
    test.assertEqual(model.state_dict(), before)
    test.assertEqual((model.calls, model.seen, model.linear.weight.grad), (0, [], None))
    for bug in ("outputs", "inputs", "gradients"):
        with test.assertRaisesRegex(AssertionError, f"The {bug} .*differ"):
            test.assertCompiledMatchesEager(prepare(Stateful(bug)), x)
    with torch.no_grad():
        test.assertCompiledMatchesEager(model, x)
    model(x).square().sum().backward()
    test.assertIsNotNone(model.linear.weight.grad)


class Compiled(TestCase):
    def test_a_module_with_a_lock(self):
        def locked(model):
            model.lock = threading.Lock()
            return model

        check_that_it_is_lent(self, locked)

    def test_outputs_in_containers(self):
        for wrap in (lambda y: collections.deque([y]), Cache):
            self.assertCompiledMatchesEager(lambda x, f=wrap: f(x + 1), torch.ones(1))
            with self.assertRaisesRegex(AssertionError, "The outputs differ"):
                self.assertCompiledMatchesEager(lambda x, f=wrap: f(x + error()), torch.ones(1))

    def test_iterators(self):
        x = torch.ones(1)
        with self.assertRaisesRegex(UsageError, "using it up"):
            self.assertCompiledMatchesEager(lambda x: map(abs, [x + error()]), x)
        with self.assertRaisesRegex(UsageError, "using it up"):
            self.assertCompiledMatchesEager(sum, (y for y in [x]))

    def test_sparse_and_jagged(self):
        x = torch.randn(3, 2, requires_grad=True)
        csr = torch.eye(3).to_sparse_csr()
        self.assertCompiledMatchesEager(lambda a, x: (a @ sine(x), sine(x).to_sparse()), csr, x)
        parts = [torch.randn(1, 2), torch.randn(3, 2)]
        jagged = torch.nested.nested_tensor(parts, layout=torch.jagged, requires_grad=True)
        self.assertCompiledMatchesEager(sine, jagged)
        with self.assertRaisesRegex(AssertionError, "The gradients differ"):
            self.assertCompiledMatchesEager(lambda x: Scaled.apply(x).sin(), jagged)


class Ranks(MultiProcessTestCase):
    def test_fully_shard(self):
        mesh = init_device_mesh("cpu", (self.world_size,))

        def sharded(model):
            fully_shard(model.linear, mesh=mesh)
            return fully_shard(model, mesh=mesh)

        check_that_it_is_lent(self, sharded)
        torchs_own = fully_shard(nn.Sequential(fully_shard(nn.Linear(4, 4), mesh=mesh)), mesh=mesh)
        self.assertCompiledMatchesEager(torchs_own, torch.randn(3, 4))
        self.assertNotIn("forward", vars(torchs_own))

    def test_across_ranks(self):
        mesh = init_device_mesh("cpu", (self.world_size,))
        self.assertEqualAcrossRanks(Cache(distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])))
        for wrap in [
            Cache,
            Forgetful,
            lambda x: collections.deque([x.t(), x.bool(), x[0, 0], x[:0]]),
            lambda x: x.repeat(800, 400).bfloat16(),
            lambda x: torch.distributions.Normal(x, 1.0),
            lambda x: torch.optim.SGD([nn.Parameter(x)]),
            lambda x: torch.Generator().manual_seed(int(x.sum())),
            lambda x: x.to_sparse(),
            lambda x: torch.nested.nested_tensor([x[:1], x], layout=torch.jagged),
        ]:
            x = torch.ones(2, 2)
            self.assertEqualAcrossRanks(wrap(x))
            x[1, 1] += dist.get_rank()
            with self.assertRaisesRegex(AssertionError, r"rank 1 \(actual\) differs from rank 0"):
                self.assertEqualAcrossRanks(wrap(x))
        for unseen in (nn.ReLU(), iter([x])):
            self.assertRaises(UsageError, self.assertEqualAcrossRanks, {"a": unseen})
