"""Says which operators make the host wait for the device, as they do on CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import tensors
from ..dispatcher import Operator

Rule = Callable[[tuple[Any, ...], dict[str, Any]], bool]
"""A rule takes a call's arguments, and says whether the host waits."""

_READ_BY_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_MASKS = (torch.bool, torch.uint8)
_CHECKED_BY_HOST = "_linalg_svd _linalg_eigh linalg_eig _linalg_eigvals"
_SPREAD_EVENLY = ("MaxBackward1", "MinBackward1", "MedianBackward0", "NanmedianBackward0")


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


def _reads_a_value(place: int) -> Rule:
    """The host reads the argument at `place`, if that is a tensor."""

    def rule(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        is_there = len(args) > place and tensors.is_on_device(args[place])
        return is_there and not _is_spared_on_cuda()

    return rule


def _is_spared_on_cuda() -> bool:
    """Whether the running gradient formula has a branch with no wait, which only CUDA takes."""
    node = torch._C._current_autograd_node()
    return node is not None and node.name() in _SPREAD_EVENLY


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_CHECKED_BY_HOST.split(), lambda args, kwargs: True),
    "_local_scalar_dense": lambda args, kwargs: not _is_spared_on_cuda(),
    "masked_fill_": _reads_a_value(2),
    "index_fill_": _reads_a_value(3),
    "normal": _reads_a_value(1),
    "index": _index,
    "_index_put_impl_": _index_put,
    "repeat_interleave": lambda args, kwargs: kwargs.get("output_size") is None,
}
