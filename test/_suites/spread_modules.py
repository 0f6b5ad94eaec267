"""A user's file: modules that are spread over ranks, rightly and wrongly."""

from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP

from torchtestkit import MultiProcessTestCase, Sample, UsageError, world_sizes


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.drop = nn.Linear(6, 12), nn.Linear(12, 4), nn.Dropout()

    def forward(self, x):
        return self.down(self.drop(self.up(x).relu()))


class Classifier(nn.Module):
    """Token ids, tied weights, batch norm, a keyword, and a mean among its outputs."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Linear(4, 9)
        self.head.weight = self.embed.weight

    def forward(self, ids, labels):
        x = self.norm(self.embed(ids).mean(1))
        logits = self.head(nn.functional.dropout(x, 0.5, self.training))
        return {"logits": logits, "loss": nn.functional.cross_entropy(logits, labels)}


def average(module, leave_out="", divide=True):
    for name, parameter in module.named_parameters():
        if name != leave_out:
            dist.all_reduce(parameter.grad)
            parameter.grad /= dist.get_world_size() if divide else 1


class SumOfRanks(torch.autograd.Function):
    """Adds up over the ranks on the way forward, or else on the way back."""

    @staticmethod
    def forward(ctx, x, forward):
        ctx.forward, x = forward, x.clone()
        if forward:
            dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        if not ctx.forward:
            dist.all_reduce(gradient)
        return gradient, None


class ByHand(nn.Module):
    """Tensor parallelism with plain tensors."""

    def __init__(self, net, sums_input_gradient=True, adds_bias_twice=False):
        super().__init__()
        self.net, self.flags = net, (sums_input_gradient, adds_bias_twice)
        for layer, name, dim in (
            (net.up, "weight", 0),
            (net.up, "bias", 0),
            (net.down, "weight", 1),
        ):
            piece = getattr(layer, name).chunk(dist.get_world_size(), dim)[dist.get_rank()]
            setattr(layer, name, nn.Parameter(piece.detach().clone()))

    def forward(self, x):
        hidden = self.net.up(SumOfRanks.apply(x, False) if self.flags[0] else x).relu()
        if self.flags[1]:
            return SumOfRanks.apply(self.net.down(hidden), True)
        return SumOfRanks.apply(hidden @ self.net.down.weight.T, True) + self.net.down.bias


def tensor_parallel(net, mesh, **layouts):
    first = ColwiseParallel(input_layouts=layouts.get("inputs"))
    plan = {"up": first, "down": RowwiseParallel(output_layouts=layouts.get("outputs"))}
    return parallelize_module(net, mesh, plan)


class Spread(MultiProcessTestCase):
    __test__ = False

    def mesh(self, *shape, **names):
        return init_device_mesh(self.device_type, shape or (self.world_size,), **names)

    def check(self, wrap, **options):
        self.assertMatchesOneProcess(Net().to(self.device), wrap, self.make_tensor(8, 6), **options)


class TestRight(Spread):
    def test_ddp(self):
        self.check(DDP)
        ids, labels = (
            self.make_tensor(s, dtype=torch.int64, low=0, high=9) for s in ((8, 3), (8,))
        )
        module = Classifier().to(self.device)
        self.assertMatchesOneProcess(module, DDP, Sample(ids, labels=labels))
        self.assertTrue(module.training)
        self.assertIsNone(module.head.bias.grad)
        self.assertMatchesOneProcess(nn.BatchNorm1d(4).to(self.device), DDP, self.make_tensor(8, 4))

    def test_fsdp(self):
        def each_layer(net, **options):
            for module in (net.up, net.down, net):
                fully_shard(module, mesh=self.mesh(), **options)

        self.check(each_layer)
        self.check(partial(each_layer, mp_policy=MixedPrecisionPolicy(torch.bfloat16)))

    def test_tensor_parallel(self):
        wrap = partial(tensor_parallel, mesh=self.mesh())
        self.check(wrap)
        self.check(partial(wrap, outputs=Shard(1)))
        self.check(partial(wrap, inputs=Shard(0), outputs=Shard(0)), split_batch=True)

    @world_sizes(4)
    def test_both(self):
        mesh = self.mesh(2, 2, mesh_dim_names=("data", "tensor"))
        self.check(lambda net: fully_shard(tensor_parallel(net, mesh["tensor"]), mesh=mesh["data"]))

    def test_ones_own(self):
        self.check(lambda net: net, after_backward=average)
        self.check(ByHand)

    def test_misuse(self):
        net = Net().to(self.device)
        for text, arguments in {
            "the same whole batch on every rank": (net, DDP, self.make_tensor(8, 6, per_rank=True)),
            "cannot cut a batch of 3": (net, DDP, self.make_tensor(3, 6)),
            "a function that wraps it": (net, net, self.make_tensor(8, 6)),
            "cannot find the parameter up.weight": (
                net,
                lambda _: nn.ReLU(),
                self.make_tensor(8, 6),
            ),
        }.items():
            with self.assertRaisesRegex(UsageError, text):
                self.assertMatchesOneProcess(*arguments)


class TestWrong(Spread):
    def test_no_all_reduce(self):
        self.check(lambda net: net)

    def test_one_parameter_left_out(self):
        self.check(lambda net: net, after_backward=partial(average, leave_out="down.bias"))

    def test_sum_for_a_mean(self):
        self.check(lambda net: net, after_backward=partial(average, divide=False))

    def test_input_gradient_not_summed(self):
        self.check(partial(ByHand, sums_input_gradient=False))

    def test_bias_added_on_each_rank(self):
        self.check(partial(ByHand, adds_bias_twice=True))

    def test_wrong_on_one_rank(self):
        def spoil(ddp):
            ddp.module.down.weight.grad[0, 0] += self.rank

        self.check(DDP, after_backward=spoil)
