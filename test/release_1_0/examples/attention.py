"""torch's own attention and transformer layer, on every device and dtype, eager and compiled."""

import copy

import torch
import torch.nn.functional as F

from torchtestkit import DeviceTestCase, always_compile, dtypes, parametrize, tolerance


def plain_attention(query, key, value, causal):
    """The definition, in float64."""
    query, key, value = (x.cpu().double() for x in (query, key, value))
    scores = query @ key.mT / query.size(-1) ** 0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ value


@always_compile
@dtypes(torch.float32, torch.bfloat16, torch.float16)
class TestAttention(DeviceTestCase):
    # Fixtures are never compiled, so a reference that is made here cannot share a miscompile.
    def setUp(self):
        self.inputs = [self.make_tensor(2, 4, 16, 8, low=-1, high=1) for _ in range(3)]
        self.expected = plain_attention(*self.inputs, self.variant.params["causal"])

    @parametrize("causal", [False, True])
    @tolerance(atol=1e-2, dtype=torch.bfloat16)
    @tolerance(atol=1e-3, dtype=torch.float16)
    def test_matches_its_definition(self, causal):
        actual = F.scaled_dot_product_attention(*self.inputs, is_causal=causal)
        self.assertEqual(actual, self.expected, exact_dtype=False)


@always_compile
@dtypes(torch.float32, torch.bfloat16)
class TestEncoderLayer(DeviceTestCase):
    def setUp(self):
        layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.layer = layer.to(self.device, self.dtype)
        self.tokens = self.make_tensor(2, 10, 32, low=-1, high=1)
        self.expected = copy.deepcopy(self.layer).cpu().double()(self.tokens.cpu().double())

    @tolerance(atol=5e-2, dtype=torch.bfloat16)
    def test_matches_float64(self):
        self.assertEqual(self.layer(self.tokens), self.expected, exact_dtype=False)
