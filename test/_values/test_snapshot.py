"""The text form of tensors, modules and graphs."""

import collections
import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import torchtestkit
from test.support import needs
from torchtestkit import UsageError, capture_graph, snapshot


@dataclasses.dataclass
class Output:
    loss: float
    extra: object


class Block(nn.Module):
    def __init__(self, device="cpu"):
        super().__init__()
        self.device = device
        self.proj = nn.Linear(3, 3, bias=False, device=device)

    def forward(self, x):
        return F.gelu(self.proj(x)) + torch.ones_like(x, device=self.device)


class TestValues(torchtestkit.TestCase):
    def test_containers(self):
        x = torch.tensor([[1 / 3, -2], [1e6, math.nan]])
        value = {
            "x": x,
            "best": x[0].max(0),
            "output": Output(2 / 3, [None, "a", {2, 1}, x.device, x.dtype, F.relu]),
            "rest": (torch.arange(2), x[:0], x.to("meta"), torch.tensor(1 - 2j), x[0].to_sparse()),
        }
        self.assertExpectedInline(
            snapshot(value),
            """\
{
  'x': float32[2, 2] [[0.333, -2.0], [1000000.0, nan]],
  'best': max(values=float32[] 0.3333, indices=int64[] 0),
  'output': Output(loss=0.6667, extra=[None, 'a', set(1, 2), device, torch.float32, relu]),
  'rest': (
    int64[2] [0, 1],
    float32[0, 2],
    float32[2, 2] meta,
    complex64[] 1.0-2.0j,
    float32[2] sparse_coo [0.333, -2.0],
  ),
}""",
        )

    @needs("numpy")
    def test_an_array_reads_as_a_tensor(self):
        self.assertEqual(snapshot(torch.arange(2).numpy()), snapshot(torch.arange(2)))

    def test_noise_strides_and_autograd_leave_no_trace(self):
        x = torch.tensor([[0.25, 0.0], [-7.5, 1.0]])
        noisy = (x * (1 + 1e-6) - 1e-8).mT.contiguous().mT.requires_grad_() * 1
        self.assertEqual(snapshot(noisy), snapshot(x))

    def test_a_change_to_any_element_shows(self):
        for x in (torch.rand(2000), torch.tensor([1e9, 1.0]), torch.tensor([2e-9, 1e-9])):
            changed = x.clone()
            changed[len(x) // 2] += min(1, x.max()) / 100
            self.assertNotEqual(snapshot(changed), snapshot(x))
        self.assertNotEqual(snapshot(torch.tensor(2**62)), snapshot(torch.tensor(2**62 + 1)))

    def test_digits(self):
        third = torch.tensor(1 / 3, dtype=torch.float64)
        texts = [snapshot(third.to(dtype)) for dtype in (torch.half, torch.bfloat16)]
        self.assertEqual(texts, ["float16[] 0.333", "bfloat16[] 0.33"])
        self.assertEqual(snapshot([third, 2 / 3], digits=6), "[float64[] 0.333333, 0.666667]")
        self.assertEqual(snapshot([third], values=False), "[float64[]]")
        self.assertEqual(snapshot(torch.finfo(torch.float64).max), "1.798e+308")

    def test_torchs_print_options_play_no_part(self):
        before = snapshot(x := torch.rand(30, 30))
        self.addCleanup(torch.set_printoptions, profile="default")
        torch.set_printoptions(precision=1, threshold=3, sci_mode=True)
        self.assertEqual(snapshot(x), before)
        self.assertLessEqual(max(map(len, before.splitlines())), 90)

    def test_a_value_that_holds_itself(self):
        loop = collections.OrderedDict()
        loop["self"] = loop
        self.assertEqual(snapshot(loop), "{'self': ...}")

    def test_misuse(self):
        for opaque in (object(), nn.ReLU().parameters()):
            with self.assertRaisesRegex(UsageError, "shows an address"):
                snapshot([opaque])
        with self.assertRaisesRegex(UsageError, "from 1 to 17"):
            snapshot(1.0, digits=0)


class TestModules(torchtestkit.TestCase):
    def model(self, device):
        class Placed(nn.Module):
            def extra_repr(self):
                return f"device={device}, act={self.forward.__func__}".replace("<locals>.", "")

        block, head = Block(device), nn.Linear(3, 3, device=device).eval()
        head.weight = block.proj.weight
        head.bias.requires_grad_(False)
        head.register_buffer("steps", torch.zeros((), dtype=torch.int64, device=device))
        return nn.Sequential(block, head, block, Placed())

    def test_structure_and_sharing_on_any_device(self):
        self.assertEqual(snapshot(self.model("meta")), snapshot(self.model("cpu")))
        self.assertExpectedInline(
            snapshot(self.model("cpu")),
            """\
Sequential()
  0: Block()
    proj: Linear(in_features=3, out_features=3, bias=False)
      weight: float32[3, 3]
  1: Linear(in_features=3, out_features=3, bias=True) eval
    weight: same as 0.proj.weight
    bias: float32[3] frozen
    steps: int64[] buffer
  2: same as 0
  3: Placed(device=device, act=<function _forward_unimplemented>)""",
        )

    def test_a_lazy_module(self):
        self.assertIn("weight: uninitialized", snapshot(nn.LazyLinear(2)))


class TestGraphs(torchtestkit.TestCase):
    def check(self, trace, expected):
        for device in ("cpu", "meta"):
            with self.subTest(device):
                self.assertEqual(
                    snapshot(trace(Block(device), torch.ones(2, 3, device=device))), expected
                )

    def test_from_dynamo(self):
        self.check(
            capture_graph,
            """\
proj_weight: float32[3, 3] = input
x: float32[2, 3] = input
linear: float32[2, 3] = F.linear(x, proj_weight, None)
gelu: float32[2, 3] = F.gelu(linear)
ones_like: float32[2, 3] = torch.ones_like(x, device=device)
add: float32[2, 3] = operator.add(gelu, ones_like)
return add""",
        )

    def test_from_symbolic_trace(self):
        self.check(
            lambda block, x: torch.fx.symbolic_trace(block).graph,
            """\
x = input
proj = self.proj(x)  # Linear(in_features=3, out_features=3, bias=False)
gelu = F.gelu(proj)
ones_like = torch.ones_like(x, device=device)
add = operator.add(gelu, ones_like)
return add""",
        )

    def test_from_make_fx(self):
        self.check(
            lambda block, x: make_fx(lambda x: x.sin() + torch.ones(3, device=x.device))(x),
            """\
x_1: float32[2, 3] = input
sin: float32[2, 3] = aten.sin.default(x_1)
ones: float32[3] = aten.ones.default([3], device=device)
add: float32[2, 3] = aten.add.Tensor(sin, ones)
return add""",
        )

    def test_from_export(self):
        self.check(
            lambda block, x: torch.export.export(block, (x,)),
            """\
p_proj_weight: float32[3, 3] = input
x: float32[2, 3] = input
linear: float32[2, 3] = aten.linear.default(x, p_proj_weight)
gelu: float32[2, 3] = aten.gelu.default(linear)
ones_like: float32[2, 3] = aten.ones_like.default(x, device=device)
add: float32[2, 3] = aten.add.Tensor(gelu, ones_like)
return add""",
        )

    def test_symbols_are_renumbered_and_subgraphs_shown(self):
        def either(x):
            return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

        text = snapshot(capture_graph(either, torch.ones(2, 3), dynamic=True))
        self.assertIn("\nx: float32[s0, s1] = input", text)
        self.assertIn("\n  cos: float32[s0, s1] = x.cos()", text)

    def test_different_programs_differ(self):
        x, y = torch.ones(2, 2), torch.ones(2, 2)
        for first, second in [
            (lambda a, b: a - b, lambda a, b: b - a),
            (lambda a, b: a * 0.123456, lambda a, b: a * 0.123457),
        ]:
            self.assertNotEqual(*(snapshot(capture_graph(f, x, y)) for f in (first, second)))
        for first, second in [
            (lambda a: a[0, 1], lambda a: a[[0, 1]]),
            (lambda a: a * torch.ones(1), lambda a: a * torch.zeros(1)),
        ]:
            self.assertNotEqual(*(snapshot(torch.fx.symbolic_trace(f)) for f in (first, second)))
