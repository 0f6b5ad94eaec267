"""Bridges the dtypes in which the CPU's kernels and CUDA's differ. The lists follow OpInfo's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import context

Call = Callable[..., Any]

_HALVES = (torch.float16, torch.bfloat16)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

_CPU_LACKS_HALVES = """
    avg_pool3d multi_margin_loss multilabel_margin_loss multilabel_margin_loss_forward
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa
"""
_CUDA_LACKS_INTEGERS = """
    mm addmm bmm baddbmm addbmm addmv dot vdot convolution _convolution avg_pool2d
    max_pool2d_with_indices max_pool3d_with_indices
"""


def bridge_for(name: str) -> Callable[..., Any] | None:
    """Returns what to call in place of an operator, with the operator as its first argument."""
    if name.removesuffix("_backward") in _CPU_LACKS_HALVES.split():
        return partial(_widened, _HALVES, torch.float32)
    if name == "histc":
        return partial(_widened, _INTEGERS, torch.float64)
    if name in _CUDA_LACKS_INTEGERS.split() and context.TYPE == "cuda":
        return partial(_without_integers, name)
    return None


def _without_integers(name: str, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    if args[0].dtype in _INTEGERS:
        kind = args[0].type().removeprefix("torch.").removesuffix("Tensor")
        raise NotImplementedError(f"\"{name}_cuda\" not implemented for '{kind}'")
    return call(*args, **kwargs)


def _widened(
    lacking: tuple[torch.dtype, ...], wide: torch.dtype, call: Call, /, *args: Any, **kwargs: Any
) -> Any:
    narrow = args[0].dtype
    if narrow not in lacking or any(isinstance(x, Tensor) for x in tree_leaves(kwargs)):
        return call(*args, **kwargs)
    result = call(*_cast(args, narrow, wide), **kwargs)
    return _cast(result, wide, narrow)


def _cast(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(new) if x.dtype == old else x, values)
