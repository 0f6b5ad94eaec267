"""A user's file: modules of `torch.nn`, and right modules in many styles, with no tuning."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from torchtestkit import ModuleTestCase, Sample, dtypes


@dtypes(torch.float32, torch.bfloat16, torch.float16, torch.float64)
class Suite(ModuleTestCase):
    __test__ = False


def suite(name, make, *shapes, samples=None, **members):
    """Adds the class `Test<name>`, whose one sample has tensors of these shapes."""

    def tensors(self, device, dtype):
        yield tuple(self.make_tensor(shape, low=-2, high=2) for shape in shapes)

    members |= {"make_module": lambda self: make(), "samples": samples or tensors}
    globals()[f"Test{name}"] = type(f"Test{name}", (Suite,), {"__module__": __name__, **members})


def tokens(self, device, dtype):
    yield (self.make_tensor(3, 5, dtype=torch.int64, low=0, high=10),)


def attention(self, device, dtype):
    x = self.make_tensor(5, 3, 8, low=-2, high=2)
    padding = torch.arange(5, device=device) >= torch.tensor([[5], [3], [4]], device=device)
    yield Sample(x, x, x, key_padding_mask=padding)
    yield Sample(x, x.cos(), x.sin(), attn_mask=torch.full_like(x[:, 0, :5], -torch.inf).triu(1))


def with_state(self, device, dtype):
    yield self.make_tensor(3, 5, 4), (self.make_tensor(2, 3, 6), self.make_tensor(2, 3, 6))


def logits_and_labels(self, device, dtype):
    yield self.make_tensor(4, 6), self.make_tensor(4, dtype=torch.int64, low=0, high=6)


suite("Linear", lambda: nn.Linear(8, 4), (3, 8))
suite("LargeLinear", lambda: nn.Linear(200, 100), (3, 200))
suite("LazyLinear", lambda: nn.LazyLinear(4), (3, 8))
suite("Bilinear", lambda: nn.Bilinear(4, 5, 3), (3, 4), (3, 5))
suite("Conv1d", lambda: nn.Conv1d(2, 4, 3, padding_mode="circular", padding=1), (3, 2, 9))
suite("Conv2d", lambda: nn.Conv2d(4, 6, 3, groups=2), (2, 4, 7, 7))
suite("Conv3d", lambda: nn.Conv3d(2, 3, 2), (2, 2, 4, 4, 4))
suite("ConvTranspose2d", lambda: nn.ConvTranspose2d(2, 3, 3, stride=2), (2, 2, 4, 4))
suite("BatchNorm1d", lambda: nn.BatchNorm1d(6), (5, 6))
suite("BatchNorm2d", lambda: nn.BatchNorm2d(3, momentum=0.5), (4, 3, 5, 5))
suite("InstanceNorm2d", lambda: nn.InstanceNorm2d(3, affine=True), (2, 3, 5, 5))
suite("GroupNorm", lambda: nn.GroupNorm(2, 4), (3, 4, 5))
suite("LayerNorm", lambda: nn.LayerNorm(8), (3, 5, 8))
suite("RMSNorm", lambda: nn.RMSNorm(8, eps=1e-6), (3, 5, 8))
suite("LocalResponseNorm", lambda: nn.LocalResponseNorm(2), (2, 4, 5))
suite("Embedding", lambda: nn.Embedding(10, 4, padding_idx=0), samples=tokens)
suite("SparseEmbedding", lambda: nn.Embedding(10, 4, sparse=True), samples=tokens)
suite("LargeEmbedding", lambda: nn.Embedding(5000, 4), samples=tokens)
suite("EmbeddingBag", lambda: nn.EmbeddingBag(10, 4), samples=tokens)
suite("RNN", lambda: nn.RNN(4, 6), (5, 3, 4))
suite("GRU", lambda: nn.GRU(4, 6, 2, dropout=0.5, bidirectional=True), (3, 2, 4))
suite("LSTM", lambda: nn.LSTM(4, 6, 2, batch_first=True), samples=with_state)
suite("GRUCell", lambda: nn.GRUCell(4, 6), (3, 4), (3, 6))
suite("RNNCell", lambda: nn.RNNCell(4, 6), (3, 4), (3, 6))
suite("MultiheadAttention", lambda: nn.MultiheadAttention(8, 2, dropout=0.1), samples=attention)
suite("EncoderLayer", lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (3, 5, 8))
suite("DecoderLayer", lambda: nn.TransformerDecoderLayer(8, 2, 16), (5, 3, 8), (4, 3, 8))
suite("Transformer", lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True), (3, 5, 8), (3, 4, 8))
suite("ReLU", nn.ReLU, (3, 8))
suite("PReLU", lambda: nn.PReLU(4), (3, 4, 5))
suite("GELU", nn.GELU, (3, 8))
suite("GLU", nn.GLU, (3, 8))
suite("Softmax", lambda: nn.Softmax(-1), (3, 8))
suite("Dropout", nn.Dropout, (3, 8))
suite("MaxPool2d", lambda: nn.MaxPool2d(2, return_indices=True), (2, 3, 6, 6))
suite("AdaptiveAvgPool2d", lambda: nn.AdaptiveAvgPool2d(2), (2, 3, 5, 5))
suite("Upsample", lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (2, 3, 4, 4))
suite("PixelShuffle", lambda: nn.PixelShuffle(2), (2, 4, 3, 3))
suite("Flatten", nn.Flatten, (2, 3, 4))
suite("CosineSimilarity", nn.CosineSimilarity, (3, 8), (3, 8))
suite("MSELoss", nn.MSELoss, (3, 8), (3, 8))
suite("CrossEntropyLoss", lambda: nn.CrossEntropyLoss(torch.rand(6) + 1), samples=logits_and_labels)
suite("WeightNorm", lambda: parametrizations.weight_norm(nn.Linear(8, 4)), (3, 8))
suite(
    "SpectralNorm",
    lambda: parametrizations.spectral_norm(nn.Linear(8, 4)),
    (3, 8),
    exemptions={"same_under_checkpointing": "the second call takes another power iteration"},
)
suite(
    "InPlaceReLU",
    lambda: nn.ReLU(inplace=True),
    (3, 8),
    exemptions={
        "inputs_unchanged": "it is asked to work in place",
        "same_under_checkpointing": "a checkpoint needs its input again",
    },
)


def conv_net():
    """The biases before batch norm have a gradient in eval() alone."""
    block = [nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)]
    head = [nn.MaxPool2d(2), nn.Dropout2d(0.2), nn.Flatten(), nn.Linear(36, 5)]
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), *block, *head)


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    loss: torch.Tensor | None
    extras: dict


class LanguageModel(nn.Module):
    """Tied weights, integer inputs, keywords, a step in float32, and a dataclass as its output."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 8, padding_idx=0), nn.Linear(8, 10, bias=False)
        self.head.weight = self.embed.weight
        self.query, self.key, self.value = (nn.Linear(8, 8) for _ in range(3))
        self.gain = nn.Parameter(torch.ones(8))
        self.register_buffer("causal", torch.ones(5, 5, dtype=torch.bool).tril())

    def forward(self, ids, *, mask, labels=None):
        x = self.embed(ids)
        x = self.gain * F.rms_norm(x.float(), [8], eps=1e-6).to(x.dtype)
        scores = self.query(x) @ self.key(x).mT + (1 - mask[:, None]) * -1e4
        scores = scores.masked_fill(~self.causal, torch.finfo(scores.dtype).min)
        weights = F.dropout(scores.softmax(-1), 0.1, self.training)
        logits = self.head(x + (weights @ self.value(x)).relu())
        loss = None if labels is None else F.cross_entropy(logits.mT.float(), labels)
        return Output(logits, loss, {"scores": scores, "layers": 1})


def sentences(self, device, dtype):
    ids = self.make_tensor(5, 5, dtype=torch.int64, low=0, high=10)
    mask = torch.ones(5, 5, device=device, dtype=dtype).tril(2)
    yield Sample(ids, mask=mask)
    yield Sample(ids, mask=mask, labels=ids.flip(1))


class LoRA(nn.Module):
    """A frozen base, and a factor that starts as zeros, so that the other has no gradient yet."""

    def __init__(self):
        super().__init__()
        self.base = nn.Linear(8, 4).requires_grad_(False)
        self.a, self.b = nn.Parameter(torch.randn(8, 2)), nn.Parameter(torch.zeros(2, 4))
        self.scale = 0.5

    def forward(self, x):
        return {"y": self.base(x) + self.scale * x @ self.a @ self.b}


class DropPath(nn.Module):
    """Random in training without nn.Dropout, and with a cache that the first call fills."""

    def __init__(self):
        super().__init__()
        self.branch, self.positions = nn.Linear(8, 8), None

    def forward(self, x):
        known = self.positions
        if known is None or (known.dtype, known.device) != (x.dtype, x.device):
            self.positions = torch.arange(8, device=x.device).to(x.dtype)
        y = self.branch(x + self.positions / 8)
        return x + (y * (torch.rand_like(x[:, :1]) < 0.8) / 0.8 if self.training else y)


class Centred(nn.Linear):
    """Its running mean moves the outputs more than a small step does."""

    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        y = super().forward(x) - self.mean
        if self.training:
            self.mean.lerp_(x.detach().mean(0) + 5, 0.1)
        return y


class MaskedChoice(nn.Linear):
    def forward(self, x):
        is_barred = torch.arange(self.out_features, device=x.device) > 2
        return super().forward(x).masked_fill(is_barred, -torch.inf).log_softmax(1)


suite("Centred", Centred, (3, 8))
suite("MaskedChoice", lambda: MaskedChoice(8, 5), (3, 8))
suite("ConvNet", conv_net, (4, 3, 6, 6))
suite("LanguageModel", LanguageModel, samples=sentences)
suite("LoRA", LoRA, (3, 8))
suite("DropPath", DropPath, (3, 8))
