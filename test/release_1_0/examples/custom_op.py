"""A `torch.library` operator, and its whole suite: eight tests on every device and dtype."""

import torch

from torchtestkit import FLOATING, OperatorTestCase, Sample, dtypes


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(gate: torch.Tensor, value: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    result = gate.new_empty(gate.shape)
    return torch.mul(torch.nn.functional.silu(gate), value, out=result).mul_(scale)


@swiglu.register_fake
def _(gate, value, scale=1.0):
    return gate.new_empty(gate.shape)


def save(ctx, inputs, output):
    gate, value, ctx.scale = inputs
    ctx.save_for_backward(gate, value)


def backward(ctx, grad):
    gate, value = ctx.saved_tensors
    grad = grad * ctx.scale * gate.sigmoid()
    return grad * value * (1 + gate * torch.sigmoid(-gate)), grad * gate, None


swiglu.register_autograd(backward, setup_context=save)


@dtypes(FLOATING)
class TestSwiglu(OperatorTestCase):
    op = swiglu

    def reference(gate, value, scale=1.0):
        return scale * value * gate / (1 + torch.exp(-gate))

    def samples(self, device, dtype):
        for shape in [(), (0, 4), (3, 70)]:
            yield self.make_tensor(shape), self.make_tensor(shape)
        yield Sample(self.make_tensor(2, 3, 4, 5), self.make_tensor(2, 3, 4, 5), scale=0.5)
