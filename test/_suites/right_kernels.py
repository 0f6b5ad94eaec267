"""A user's file: torch's own operators as kernels, with two ordinary samples or one, untuned."""

from functools import partial

import torch
import torch.nn.functional as F

from torchtestkit import KernelTestCase, dtypes, skip


def suite(name, op, *shapes, reference=None, low=None, high=None, extra=(), **members):
    """Without a `reference`, it is the operator itself, which then runs in float64."""

    def samples(self, device, dtype):
        yield (*(self.make_tensor(shape, low=low, high=high) for shape in shapes), *extra)

    members.setdefault("samples", samples)
    members |= {"op": staticmethod(op), "reference": staticmethod(reference or op)}
    cls = type(f"Test_{name}", (KernelTestCase,), {"__module__": __name__, **members})
    globals()[cls.__name__] = dtypes(torch.float32, torch.float16)(cls)


X = (4, 24)
for op in (
    *(torch.abs, torch.neg, torch.sin, torch.cos, torch.atan, torch.tanh, torch.erf, torch.exp),
    *(torch.expm1, torch.square, torch.floor, torch.sign, torch.asinh, torch.clone, torch.tril),
    *(F.relu, F.relu6, F.elu, F.selu, F.leaky_relu, F.softplus, F.mish, F.hardtanh, F.softsign),
    *(torch.sum, torch.mean, torch.t, torch.flatten, F.normalize),
):
    suite(op.__name__, op, X)
for op in (torch.sqrt, torch.rsqrt, torch.log, torch.log1p, torch.reciprocal):
    suite(op.__name__, op, X, low=0.5, high=9)
for op in (torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.hypot, F.mse_loss):
    suite(op.__name__, op, X, X)
for op in (torch.amax, torch.amin, torch.cumsum, torch.log_softmax, torch.var, torch.logsumexp):
    suite(op.__name__, op, X, extra=(-1,))

suite("sigmoid", torch.sigmoid, X, reference=lambda x: 1 / (1 + (-x).exp()))
suite("silu", F.silu, X, reference=lambda x: x * x.sigmoid())
suite("gelu", F.gelu, X, reference=lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2)
suite("softmax", partial(F.softmax, dim=1), X, reference=lambda x: x.exp() / x.exp().sum(1, True))
suite("norm", partial(torch.linalg.vector_norm, dim=1), X)
suite("argmax", torch.argmax, X, extra=(1,))
suite("div", torch.div, X, (24,), low=0.5, high=9)
suite("mm", torch.mm, (4, 16), (16, 8), reference=lambda a, b: (a[:, :, None] * b).sum(1))
suite("bmm", torch.bmm, (2, 4, 16), (2, 16, 8))
suite("dot", torch.dot, (24,), (24,))
suite("outer", torch.outer, (4,), (24,))
suite("linear", F.linear, (4, 16), (8, 16), (8,))
suite("conv1d", F.conv1d, (2, 4, 16), (5, 4, 3))
suite("avg_pool2d", F.avg_pool2d, (2, 3, 8, 6), extra=(2,))
suite("max_pool1d", F.max_pool1d, (2, 3, 8), extra=(2,))
suite("layer_norm", F.layer_norm, X, extra=((24,),))
suite("pad", F.pad, X, extra=((1, 2),))
suite("flip", torch.flip, X, extra=((1,),))
suite("cat", lambda a, b: torch.cat([a, b]), X, (3, 24))


def rows(self, device, dtype):
    yield self.make_tensor(6, dtype=torch.int64, low=0, high=10), self.make_tensor(10, 8)


def labelled(self, device, dtype):
    yield self.make_tensor(6, 10), self.make_tensor(6, dtype=torch.int64, low=0, high=10)


suite("embedding", F.embedding, reference=lambda ids, table: table[ids], samples=rows)
suite("cross_entropy", F.cross_entropy, samples=labelled)


def excuse(name, test, reason, *affected):
    """Marks a real shortcoming of torch's CPU kernel in these dtypes."""
    cls = globals()[f"Test_{name}"]

    def inherited(self):
        getattr(KernelTestCase, test)(self)

    setattr(cls, test, skip(reason, device="cpu", dtype=affected)(inherited))


excuse(
    "conv1d", "test_edge_sizes", "its weight's gradient is summed in half precision", torch.float16
)
excuse("embedding", "test_edge_sizes", "its gradient is summed in half precision", torch.float16)
excuse("cross_entropy", "test_edge_values", "the sum before its mean overflows", torch.float16)
excuse("mse_loss", "test_edge_values", "it squares in float16", torch.float16)
excuse("normalize", "test_edge_values", "its eps is 0 in float16", torch.float16)
excuse(
    "layer_norm", "test_edge_sizes", "it leaves 4e-5 for a row of one", torch.float16, torch.float32
)
