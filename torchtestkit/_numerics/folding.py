"""Folds a large tensor into a short vector, so that a model's gradients need no room to be kept.

The tensor is cut into rows, which are added up with random signs. Every element counts in the
fold, so an error in any of them shows. A small tensor is its own fold.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch

from .._values.plain import dense, whole
from .numbers import placed_like, widened
from .seeds import generator_for

WIDTH = 16_381  # A prime, so that a row of the fold never lines up with the rows of a matrix.
_ROWS_AT_ONCE = 64


def folded(tensor: torch.Tensor) -> torch.Tensor:
    """Returns at most `WIDTH` numbers, in double precision on the CPU. Folding is linear."""
    if tensor.numel() <= WIDTH:
        return widened(tensor).clone()
    total = widened(tensor.new_zeros(WIDTH, layout=torch.strided))
    for signs, rows in _signed_rows(dense(whole(tensor)).reshape(-1)):
        total[: rows.size(1)] += signs.to(total.dtype) @ widened(rows)
    return total


def add_unfolded(tensor: torch.Tensor, vector: torch.Tensor) -> None:
    """Moves a contiguous tensor in place, along the direction that `vector` has in its fold.

    A function's slope in that direction is the dot product of its folded gradient and `vector`.
    """
    tensor, vector = tensor.detach(), placed_like(vector, tensor)
    if tensor.numel() <= WIDTH:
        tensor += vector
        return
    for signs, rows in _signed_rows(tensor.view(-1)):
        rows.addcmul_(placed_like(signs, rows)[:, None], vector[: rows.size(1)])


def _signed_rows(flat: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields views of `flat` as matrices, with a sign for each row. The last row may be short."""
    count, rest = divmod(len(flat), WIDTH)
    signs = 2.0 * torch.randint(2, (count + 1,), generator=generator_for("fold"), device="cpu") - 1
    matrix = flat[: count * WIDTH].view(count, WIDTH)
    yield from zip(signs[:count].split(_ROWS_AT_ONCE), matrix.split(_ROWS_AT_ONCE), strict=True)
    if rest:
        yield signs[count:], flat[-rest:][None]
