"""A user's file: modules with one planted bug each. `@caught_by` names the test that must fail."""

import random

import torch
import torch.nn.functional as F
from torch import nn

from torchtestkit import ModuleTestCase, dtypes

PLANTED = {}
"""By suite: the rule that its module breaks, what the failure must say, and the dtype."""


def caught_by(rule, *texts, shape=(4, 8), dtype=torch.float32):
    def add(module):
        def samples(self, device, dtype):
            yield (self.make_tensor(shape, low=-2, high=2),)

        name = f"Test{module.__name__}"
        members = {"make_module": lambda self: module(), "samples": samples, "__module__": __name__}
        globals()[name] = dtypes(dtype)(type(name, (ModuleTestCase,), members))
        PLANTED[name] = rule, texts, dtype
        return module

    return add


class Net(nn.Module):
    """Two right layers, with room for a bug between them."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 3)
        self.add_parts()

    def add_parts(self):
        pass

    def between(self, x):
        return x

    def forward(self, x):
        return self.second(self.between(self.first(x).tanh()))


@caught_by("to_moves_everything", "in offset: `.to` leaves it behind")
class LooseTensor(Net):
    def add_parts(self):
        self.offset = torch.arange(8.0)

    def between(self, x):
        return x + self.offset


@caught_by("to_moves_everything", "matmul", "one is on the CPU")
class MatrixOnTheCpu(Net):
    def between(self, x):
        return x @ torch.eye(8)


@caught_by("to_moves_everything", "in submodule positions (Embedding)")
class PositionsOnTheCpu(Net):
    def add_parts(self):
        self.positions = nn.Embedding(4, 8)

    def between(self, x):
        return x + self.positions(torch.arange(len(x)))


@caught_by("matches_higher_precision")
class CancellingVariance(Net):
    def between(self, x):
        far = x + 1000
        return x * (far.square().mean(1, keepdim=True) - far.mean(1, keepdim=True).square())


@caught_by("to_moves_everything", "in layers[0].weight:")
class PlainList(Net):
    def add_parts(self):
        self.layers = [nn.Linear(8, 8)]

    def between(self, x):
        return self.layers[0](x)


@caught_by("to_moves_everything", "device")
class MadeOnTheCpu(Net):
    def between(self, x):
        return x + torch.arange(8, dtype=x.dtype)


@caught_by("matches_higher_precision", "dtype")
class MadeInFloat32(Net):
    def between(self, x):
        return x @ torch.eye(8, device=x.device)


class Rms(nn.Module):
    def forward(self, x):
        return x * (x * x).mean(-1, keepdim=True).rsqrt()


@caught_by("matches_higher_precision", "first in submodule norm (Rms)", dtype=torch.float16)
class SquaresOverflow(Net):
    def add_parts(self):
        self.norm = Rms()

    def between(self, x):
        return self.norm(x * 1000)


@caught_by("matches_higher_precision", dtype=torch.bfloat16)
class SumInLowPrecision(Net):
    def between(self, x):
        return sum([x / 1024] * 1024)


@caught_by("state_dict_restores", "its mean")
class StatisticNotSaved(Net):
    def add_parts(self):
        self.register_buffer("mean", torch.zeros(8), persistent=False)

    def between(self, x):
        if self.training:
            self.mean.lerp_(x.detach().mean(0), 0.01)
        return x - self.mean


@caught_by("state_dict_restores", "its steps")
class CounterNotSaved(Net):
    steps = 0

    def between(self, x):
        self.steps += self.training
        return x * min(1, (1 + self.steps) / 100)


@caught_by("state_dict_restores", "its projection")
class RandomProjectionNotSaved(Net):
    def add_parts(self):
        self.register_buffer("projection", torch.randn(8, 8), persistent=False)

    def between(self, x):
        return x @ self.projection


@caught_by("deepcopy_restores", "restored module")
class CopyUsesTheOriginal(Net):
    def add_parts(self):
        self.gain = nn.Parameter(torch.ones(8))
        self.between = lambda x: x * self.gain


@caught_by("deepcopy_restores", "deepcopy")
class KeepsAnActivation(Net):
    def between(self, x):
        self.last = x
        return x


@caught_by("pickle_restores", "lambda")
class HoldsALambda(Net):
    def add_parts(self):
        self.between = lambda x: x.relu()


@caught_by("meta_build_restores", "its table")
class TableLostOnMeta(Net):
    def add_parts(self):
        self.register_buffer("table", torch.arange(8.0).cos(), persistent=False)

    def between(self, x):
        return x * self.table


@caught_by("meta_build_restores", "meta")
class ReadsValuesInInit(Net):
    def add_parts(self):
        self.rates = [rate.item() for rate in torch.linspace(0, 0.1, 2)]


@caught_by("parameters_get_gradients", "in spare.weight: no gradient reaches it")
class UnusedLayer(Net):
    def add_parts(self):
        self.spare = nn.Linear(8, 8)


@caught_by("parameters_get_gradients", "in first.weight: its gradient is zero")
class DeadUnits(Net):
    def between(self, x):
        return (x - 5).relu()


@caught_by("parameters_get_gradients", "in first.bias: its gradient has a NaN")
class NanInTheUnusedBranch(Net):
    def between(self, x):
        return torch.where(x > 0, x.sqrt(), x)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return ctx.factor * ctx.saved_tensors[0] ** 2 * gradient, None


@caught_by("gradients_are_right", "the gradient of first.")
class BackwardOnePercentOff(Net):
    def between(self, x):
        return Cube.apply(x, 3.03)


@caught_by("gradients_are_right", "the gradient of first.")
class BackwardOffAfterFloat32(Net):
    def between(self, x):
        return Cube.apply(x.float(), 3.3).to(x.dtype).relu()


@caught_by("gradients_are_right", "in training", "the gradient of first.")
class StatisticsDetached(Net):
    def between(self, x):
        return x / x.std(0).detach() if self.training else x


@caught_by("gradients_are_right", "the gradient of args[0]")
class InputDetached(Net):
    def forward(self, x):
        return super().forward(x.detach())


@caught_by("gradients_are_right", "the gradient of wide")
class OneRowOfManyDetached(Net):
    def add_parts(self):
        self.wide = nn.Parameter(torch.randn(5000, 8))

    def between(self, x):
        return x * torch.cat([self.wide[:-1], self.wide[-1:].detach()]).mean(0)


class Noise(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.02)


@caught_by("eval_is_repeatable", "first in submodule noise (Noise)")
class DropoutIgnoresEval(Net):
    def add_parts(self):
        self.noise = Noise()

    def between(self, x):
        return self.noise(x)


@caught_by("eval_changes_no_state", "in seen: a call in eval() changed it")
class UpdatesInEval(Net):
    def add_parts(self):
        self.register_buffer("seen", torch.zeros(8))

    def between(self, x):
        self.seen.copy_(x.detach().amax(0))
        return x


@caught_by("examples_are_independent", "first in submodule softmax (Softmax)")
class SoftmaxOverTheBatch(Net):
    def add_parts(self):
        self.softmax = nn.Softmax(0)

    def between(self, x):
        return self.softmax(x)


@caught_by("examples_are_independent", "first in submodule rnn (GRU)", shape=(3, 5, 8))
class BatchFirstForgotten(Net):
    def add_parts(self):
        self.rnn = nn.GRU(8, 8)

    def between(self, x):
        return self.rnn(x)[0]


@caught_by("examples_are_independent", "shapes differ")
class SqueezesTheBatch(Net):
    def between(self, x):
        return x[:, None].squeeze()


@caught_by("examples_are_independent", "[1, 1] for one example, and [4, 4] for 4")
class BroadcastsAColumnAgainstARow(Net):
    def forward(self, x):
        return super().forward(x)[:, :1] + x.mean(1)


@caught_by("examples_are_independent", "sub broadcasts [4, 1] and [4] to [4, 4]")
class HidesABroadcastInItsLoss(Net):
    def forward(self, x):
        scores = super().forward(x)
        return scores, (scores[:, :1] - x[:, 0]).square().mean()


@caught_by("stays_in_bounds", "float32[4, 8] that the call allocated", "not been written")
class MasksWhatItNeverWrote(Net):
    def between(self, x):
        shifted = torch.empty_like(x)
        shifted[:, 1:] = x[:, :-1]
        return shifted * (torch.arange(8) > 0)


@caught_by("stays_in_bounds", "in first.bias: a read 1 element past its end")
class ReadsPastAParameter(Net):
    def between(self, x):
        bias = self.first.bias.detach()
        return x + 0 * bias.as_strided([8], [1], bias.storage_offset() + 1)

    def add_parts(self):
        self.first.bias.data = torch.ones(9)[:8]  # torch refuses a read past the storage.


@caught_by("inputs_unchanged", "in args[0]:")
class ChangesItsInput(Net):
    def forward(self, x):
        x /= 2
        return super().forward(x)


@caught_by("noncontiguous_inputs", "view", shape=(4, 2, 4))
class ViewsItsInput(Net):
    def forward(self, x):
        return super().forward(x.view(-1, 8))


@caught_by("noncontiguous_inputs", "transposed")
class AssumesStrides(Net):
    def forward(self, x):
        return super().forward(x.as_strided(x.shape, (8, 1)))


@caught_by("runs_under_no_grad", "under no_grad")
class FastPathIsWrong(Net):
    def between(self, x):
        return F.gelu(x) if x.requires_grad else F.silu(x)


@caught_by("runs_under_inference_mode", "Inference tensors")
class CachesInInferenceMode(Net):
    scale = None

    def between(self, x):
        if self.scale is None:
            self.scale = x.new_full((8,), 2)
        return x * self.scale


@caught_by("runs_under_autocast", "dtype")
class WritesIntoFloat32(Net):
    def forward(self, x):
        rows = torch.arange(len(x), device=x.device)
        return self.second(torch.zeros_like(x).index_put((rows,), self.first(x)))


@caught_by("same_under_checkpointing", "the gradient of")
class DrawsFromPython(Net):
    def between(self, x):
        return (x * random.uniform(0.5, 1.5)).sin() if self.training else x


@caught_by("same_when_compiled", "compiled (actual) differs")
class DiffersWhenCompiled(Net):
    def between(self, x):
        return x * 1.01 if torch.compiler.is_compiling() else x


@caught_by("new_batch_sizes_stop_recompiling", "recompiled:", "size")
class LoopsOverTheBatch(Net):
    def between(self, x):
        return torch.stack([x[n].sin() for n in range(len(x))])


@caught_by("same_when_exported", "data-dependent")
class BranchesOnValues(Net):
    def between(self, x):
        return x / 2 if x.abs().max() > 100 else x


@caught_by("lowers_a_loss", "at no step size")
class ForwardUsesACopy(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 3))
        self.register_buffer("packed", self.weight.detach().clone())

    def forward(self, x):
        return x @ (self.packed + (self.weight - self.weight.detach()))


@caught_by("lowers_a_loss", "second time")
class KeepsItsGraph(Net):
    hidden = 0

    def between(self, x):
        self.hidden = (x + self.hidden).tanh()
        return self.hidden
