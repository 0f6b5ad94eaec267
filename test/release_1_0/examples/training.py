"""A short training run: a character-level transformer learns the Zen of Python on two ranks."""

import codecs
import contextlib
import io

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from torchtestkit import MultiProcessTestCase, slow

CONTEXT = 16


def zen_of_python():
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return torch.tensor(list(codecs.decode(this.s, "rot13").encode("ascii")))


class CharacterModel(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.characters = nn.Embedding(128, width)
        self.positions = nn.Parameter(torch.randn(CONTEXT, width))
        self.layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, 128)

    def forward(self, text):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device=text.device)
        hidden = self.layer(self.characters(text) + self.positions, mask, is_causal=True)
        return self.head(hidden)


def loss_on(model, windows):
    return F.cross_entropy(model(windows[:, :-1]).mT, windows[:, 1:])


class TestTraining(MultiProcessTestCase):
    @slow
    def test_learns_the_text(self, device):
        windows = zen_of_python().to(device).unfold(0, CONTEXT + 1, 1)
        model = nn.parallel.DistributedDataParallel(CharacterModel().to(device))
        optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
        for _ in range(200):
            picks = self.make_tensor(32, dtype=torch.int64, low=0, high=len(windows), per_rank=True)
            optimizer.zero_grad()
            loss_on(model, windows[picks]).backward()
            optimizer.step()

        # Guessing by the frequency of letters costs about 3 nats a character.
        self.assertLess(loss_on(model.module, windows).item(), 1.0)
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        of_rank_0 = weights.clone()
        dist.broadcast(of_rank_0, 0)
        self.assertEqual(weights, of_rank_0, atol=0, rtol=0)
