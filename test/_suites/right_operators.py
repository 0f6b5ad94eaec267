"""A user's file: operators of `torch.nn.functional`, each beside its definition, with no tuning."""

import torch
import torch.nn.functional as F

from torchtestkit import FLOATING, OperatorTestCase, Sample, dtypes


@dtypes(FLOATING)
class Suite(OperatorTestCase):
    __test__ = False


class Elementwise(Suite):
    __test__ = False

    def samples(self, device, dtype):
        for shape in [(), (0, 3), (33,), (4, 5, 70)]:
            yield (self.make_tensor(shape),)
        yield (torch.zeros(2, device=device, dtype=dtype),)


class TestGelu(Elementwise):
    op = F.gelu

    def reference(x):
        return x * (1 + torch.erf(x / 2**0.5)) / 2


class TestSigmoid(Elementwise):
    op = F.sigmoid

    def reference(x):
        return 1 / (1 + torch.exp(-x))


class TestRelu(Elementwise):
    op = F.relu

    def reference(x):
        return x.clamp(min=0)  # Its gradient at 0 is 1, where relu's is 0.


class TestSoftmax(Suite):
    op = F.softmax

    def reference(x, dim):
        return x.exp() / x.exp().sum(dim, keepdim=True)

    def samples(self, device, dtype):
        yield Sample(self.make_tensor(3), dim=0)
        yield Sample(self.make_tensor(8, 130), dim=-1)
        yield Sample(self.make_tensor(5, 4, 3), dim=1)


class TestLayerNorm(Suite):
    op = F.layer_norm

    def reference(x, shape, weight=1, bias=0):
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight + bias

    def samples(self, device, dtype):
        yield self.make_tensor(3, 5), (5,)
        yield self.make_tensor(2, 8, 96), (96,), self.make_tensor(96), self.make_tensor(96)


class TestLinear(Suite):
    op = F.linear

    def reference(x, weight, bias=0):
        return (x.unsqueeze(-2) * weight).sum(-1) + bias

    def samples(self, device, dtype):
        yield self.make_tensor(7), self.make_tensor(1, 7)
        yield self.make_tensor(9, 256), self.make_tensor(17, 256), self.make_tensor(17)


class TestConv2d(Suite):
    op = F.conv2d

    def reference(x, weight, stride=1):
        patches = x.unfold(2, weight.size(2), stride).unfold(3, weight.size(3), stride)
        return torch.einsum("nchwij,ocij->nohw", patches, weight)

    def samples(self, device, dtype):
        yield self.make_tensor(2, 3, 8, 8), self.make_tensor(4, 3, 3, 3)
        yield Sample(self.make_tensor(1, 2, 9, 7), self.make_tensor(3, 2, 2, 3), stride=2)


class TestMaxPool2d(Suite):
    op = F.max_pool2d

    def reference(x, size):
        return x.unfold(2, size, size).unfold(3, size, size).amax((-2, -1))  # It shares out ties.

    def samples(self, device, dtype):
        yield self.make_tensor(2, 3, 12, 12), 3
        yield self.make_tensor(1, 2, 6, 6).round(), 2


class TestCrossEntropy(Suite):
    op = F.cross_entropy

    def reference(logits, target, reduction="mean"):
        losses = logits.exp().sum(1).log() - logits.gather(1, target[:, None])[:, 0]
        return losses.mean() if reduction == "mean" else losses

    def samples(self, device, dtype):
        logits, target = self.make_tensor(40, 10), torch.randint(10, (40,), device=device)
        yield logits, target
        yield Sample(logits, target, reduction="none")


class TestAttention(Suite):
    op = F.scaled_dot_product_attention

    def reference(query, key, value, is_causal=False):
        scores = query @ key.mT / query.size(-1) ** 0.5
        if is_causal:
            scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf)
        return scores.softmax(-1) @ value

    def samples(self, device, dtype):
        inputs = [self.make_tensor(2, 2, 9, 16, low=-2, high=2) for _ in range(3)]
        yield Sample(*inputs)
        yield Sample(*inputs, is_causal=True)
