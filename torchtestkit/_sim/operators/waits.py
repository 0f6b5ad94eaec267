"""Says which operators make the host wait for the device, as they do on CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..dispatcher import Operator

Rule = Callable[[tuple[Any, ...], dict[str, Any]], bool]
"""A rule takes a call's arguments, and says whether the host waits."""

_READ_BY_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_MASKS = (torch.bool, torch.uint8)


def rule_for(operator: Operator) -> Rule | None:
    """Returns `None` for an operator that never waits."""
    if operator.namespace == "aten" and (rule := _RULES.get(operator.overloadpacket.__name__)):
        return rule
    return (lambda args, kwargs: True) if _READ_BY_HOST.intersection(operator.tags) else None


def _index(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A mask must be counted first, and indices on the host must be uploaded."""
    return any(x is not None and (x.dtype in _MASKS or x.is_cpu) for x in args[1])


def _index_put(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Assigning one number through one mask is a `masked_fill_`, which needs no count."""
    given = [x for x in args[1] if x is not None]
    is_fill = len(given) == 1 and given[0].dtype in _MASKS and not given[0].is_cpu
    return not (is_fill and args[2].numel() == 1 and not any(args[3:4])) and _index(args, kwargs)


_RULES: dict[str, Rule] = {
    "index": _index,
    "_index_put_impl_": _index_put,
    "repeat_interleave": lambda args, kwargs: kwargs.get("output_size") is None,
}
