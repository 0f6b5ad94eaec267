"""Sees a shape `[batch]` broadcast against `[batch, 1]`, which gives `[batch, batch]` unasked."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_BROADCASTING = frozenset(
    {"add", "sub", "rsub", "mul", "div", "truediv", "pow", "maximum", "minimum", "where"}
    | {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss", "kl_div"}
)


class Pairings(TorchFunctionMode):
    """Notes each operation that makes a second dimension of the batch's size by broadcasting.

    Operands of one rank are left alone: `x[:, None] - x[None]` is written on purpose.
    """

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self._size = batch_size
        self.found: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if (name := getattr(func, "__name__", "").strip("_")) in _BROADCASTING:
            shapes = [x.shape for x in args if isinstance(x, torch.Tensor) and not x.is_nested]
            for a, b in itertools.combinations(shapes, 2):
                both = torch.broadcast_shapes(a, b)
                counts = [list(shape).count(self._size) for shape in (a, b, both)]
                if len(a) != len(b) and counts[2] > max(counts[:2]):
                    self.found.append(f"{name} broadcasts {list(a)} and {list(b)} to {list(both)}")
        return result
