"""Simulates device-side asserts: errors that the CPU raises at once, and a GPU reports later."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .. import context
from ..dispatcher import Operator

_BAD_INDEX = (
    r"index -?\d+ is out of bounds|index out of range in self|out of range: tried to access"
    r"|INDICES element is out of DATA bounds|Expected idx >= 0|Index \d+ of input takes value"
)
_INDEXING = """
    index _index_put_impl_ index_select index_add index_copy index_fill index_reduce
    gather scatter scatter_add scatter_reduce take put _embedding_bag _embedding_bag_forward_only
"""

# This maps each operator to the CPU's wording of the errors that depend on values. CUDA finds all
# other errors, such as a wrong shape, on the host as well.
_ON_DEVICE = {
    **{name.rstrip("_"): _BAD_INDEX for name in _INDEXING.split()},
    "nll_loss_forward": r"Target -?\d+ is out of bounds",
    "nll_loss2d_forward": r"Target -?\d+ is out of bounds",
    "multi_margin_loss": "target out of range",
    "binary_cross_entropy": "should be between 0 and 1",
    "bernoulli": r"Expected p_in >= 0 && p_in <= 1",
    "multinomial": "probability tensor contains|invalid multinomial distribution",
    "_assert_async": r"^(?!Boolean value of Tensor)",
}


def is_device_side(name: str, error: Exception) -> bool:
    pattern = _ON_DEVICE.get(name.rstrip("_"))
    return pattern is not None and re.search(pattern, str(error)) is not None


def trip(operator: Operator, error: Exception, arguments: Mapping[str, Any]) -> Any:
    """Ruins the device, and returns meaningless tensors in place of the operator's results."""
    if context.state.fault is None:
        context.state.fault = f"{operator} failed: {error}"
    if not operator._schema.returns:
        return None
    if operator._schema.is_mutable:
        return arguments.get("out", arguments["self"])
    try:
        shapes = operator(**tree_map_only(torch.Tensor, lambda x: x.to("meta"), dict(arguments)))
    except Exception:  # The shape depends on values, so a GPU would wait here too.
        context.raise_fault()
    return tree_map_only(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), shapes)
