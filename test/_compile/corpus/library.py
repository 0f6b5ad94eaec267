"""The code under test of the corpus: a small library, which knows nothing of tests."""

import copy
import functools
import time
import warnings

import torch
import torch.nn.functional as F
from torch import nn


class Mlp(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(4, 2)
        self.dropout = dropout

    def encode(self, x):
        return self.first(x).tanh()

    def forward(self, x):
        return self.second(F.dropout(self.encode(x), self.dropout, self.training))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.left, self.right = nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(2, 1)

    def forward(self, x):
        hidden = self.trunk(x).tanh()
        return self.left(hidden), self.right(hidden)


class Doubler(nn.Module):
    def forward(self, x):
        return x * 2


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Average:
    def __init__(self, decay):
        self.decay, self.value = decay, torch.zeros(2)

    def update(self, x):
        self.value = self.decay * self.value + (1 - self.decay) * x
        return self.value

    __call__ = update


def normalise(x):
    return x / x.norm()


def scale_in_place(x, factor):
    return x.mul_(factor)


def causal_mask(size):
    return torch.ones(size, size).tril()


def checked_sqrt(x):
    if (x < 0).any():
        raise ValueError("negative input")
    return x.sqrt()


def old_double(x):
    warnings.warn("old_double is deprecated", DeprecationWarning, stacklevel=2)
    return x * 2


def noise(x):
    return torch.randn_like(x)


def noisy(x):
    return x + noise(x)


def timed_sum(x):
    started = time.time()
    total = x.sum()
    return total, time.time() - started


def notify(x, callback):
    y = x + 1
    callback(y)
    return y


def snapshot(model):
    return copy.deepcopy(model.state_dict())


def looked_up_shape(table, ids):
    return table(ids).shape


def train_step(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()


@torch.no_grad()
def evaluate(model, batches):
    total = 0.0
    for batch in batches:
        total += model(batch).sum().item()
    return total


def running_totals(x):
    total = torch.zeros(())
    for item in x:
        total = total + item
        yield total


class Tapped(nn.Linear):
    def forward(self, x):
        self.hidden = super().forward(x)
        return self.hidden * 3


def shifted_after_dropout(x):
    hidden = F.dropout(x, training=False)
    hidden += 1
    return hidden


@functools.cache
def cached_range(size):
    return torch.arange(size) * 2


def spoils_the_cache(x):
    return x + cached_range(len(x)).add_(1)


def factor_or_zeros(matrix):
    try:
        return torch.linalg.cholesky(matrix)
    except RuntimeError:
        return matrix * 0
