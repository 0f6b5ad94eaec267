"""Implements the fused cells that LSTM and GRU call on any accelerator, and that the CPU lacks.

The cells are made of other operators, so autograd needs neither a formula nor their workspace.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..dispatcher import untraced


@untraced
def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


@untraced
def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x = _biased(from_input, input_bias).chunk(3, dim=1)
    h = _biased(from_hidden, hidden_bias).chunk(3, dim=1)
    reset, keep = torch.sigmoid(x[0] + h[0]), torch.sigmoid(x[1] + h[1])
    candidate = torch.tanh(x[2] + reset * h[2])
    return candidate + keep * (hidden - candidate), hidden.new_empty(0)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias
