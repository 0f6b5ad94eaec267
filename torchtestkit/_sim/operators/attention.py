"""Runs attention with the CPU's choice of kernel, because torch's default rounds differently."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .. import dispatcher
from ..dispatcher import untraced

_aten = torch.ops.aten
_FLASH = 1  # This value is from `torch.nn.attention.SDPBackend`.


@untraced
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    arguments = query, key, value, mask, dropout, is_causal
    with dispatcher.without_function_modes(), _with_a_fallback():
        if (
            not _may_fuse(*arguments[:4])
            or _aten._fused_sdp_choice(*arguments, **options) != _FLASH
        ):
            generic = _aten.scaled_dot_product_attention.default
            return dispatcher.decompose(generic, *arguments, **options)
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
        return _aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, dropout, is_causal, attn_mask=mask, scale=options.get("scale")
        )[0]


@contextmanager
def _with_a_fallback() -> Iterator[None]:
    """Allows the generic path, since a test may have allowed only kernels that the CPU lacks."""
    was_allowed = torch.backends.cuda.math_sdp_enabled()
    torch.backends.cuda.enable_math_sdp(True)
    try:
        yield
    finally:
        torch.backends.cuda.enable_math_sdp(was_allowed)


def _may_fuse(query: Tensor, key: Tensor, value: Tensor, mask: Any) -> bool:
    """Whether the fused kernel may be used.

    If not, the generic path words the errors, and serves the compiler's tensors and other
    subclasses.
    """
    given = [query, key, value] if mask is None else [query, key, value, mask]
    return (
        all(type(tensor) in (Tensor, torch.nn.Parameter) for tensor in given)
        and query.dtype == key.dtype == value.dtype
        and (mask is None or (mask.dtype in (torch.bool, query.dtype) and not mask.requires_grad))
    )
