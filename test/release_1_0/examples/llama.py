"""A small Llama trains alike eager and compiled, on two ranks. Needs `pip install transformers`."""

import torch
from torch.nn.parallel import DistributedDataParallel

from torchtestkit import (
    MultiProcessTestCase,
    always_compile,
    dtypes,
    parametrize,
    requires,
    tolerance,
)


@requires(module="transformers")
class TestLlama(MultiProcessTestCase):
    def setUp(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        config = LlamaConfig(
            vocab_size=64,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=self.variant.params["kv_heads"],
            attn_implementation=self.variant.params["attention"],
            use_cache=False,
        )
        self.model, self.reference = (
            LlamaForCausalLM(config).to(self.device, self.dtype) for _ in range(2)
        )
        self.reference.load_state_dict(self.model.state_dict())
        self.tokens = self.make_tensor(2, 16, dtype=torch.int64, low=0, high=64, per_rank=True)

    def losses_of(self, model):
        model = DistributedDataParallel(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        losses = []
        for _ in range(3):
            loss = model(input_ids=self.tokens, labels=self.tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    @always_compile
    @parametrize("attention", ["eager", "sdpa"])
    @parametrize("kv_heads", [2, 4])
    @dtypes(torch.float32, torch.bfloat16)
    @tolerance(atol=2e-2, dtype=torch.bfloat16, compiled=True)
    def test_same_losses(self, attention, kv_heads):
        with self.eager():
            expected = torch.tensor(self.losses_of(self.reference))
        actual = torch.tensor(self.losses_of(self.model))
        self.assertEqual(actual, expected)
        self.assertLess(actual[-1], actual[0])
        self.assertEqualAcrossRanks(self.model.state_dict())
