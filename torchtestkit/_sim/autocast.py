"""Implements `torch.autocast("sim")`, with CUDA's choice of dtype for each operator."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from . import context, dispatcher, tensors
from .dispatcher import AUTOCAST_KEY, operator, untraced

LOWER_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul einsum linalg_multi_dot linalg_vecdot linear
    matmul mm mv prelu _convolution convolution conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d conv_transpose3d gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell
    _thnn_fused_gru_cell _thnn_fused_lstm_cell
    scaled_dot_product_attention _scaled_dot_product_flash_attention
"""
FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt sinh softplus tan
    cumprod cumsum log_softmax logsumexp prod softmax sum
    cdist cosine_similarity dist frobenius_norm linalg_matrix_norm linalg_vector_norm norm
    nuclear_norm pdist renorm group_norm layer_norm native_layer_norm rms_norm
    binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss huber_loss kl_div
    l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
    nll_loss2d poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_trilinear3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
WIDEST = (
    "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
)

Policy = Callable[[list[Tensor]], torch.dtype]
"""A policy takes the tensors that can be cast, and returns the dtype to cast them to."""

_turned_off = dispatcher.without(AUTOCAST_KEY)


def install() -> None:
    policies: dict[str, Policy] = {
        **dict.fromkeys(LOWER_PRECISION.split(), _lower_precision),
        **dict.fromkeys(FLOAT32.split(), lambda _: torch.float32),
        **dict.fromkeys(WIDEST.split(), _widest),
        "binary_cross_entropy": _unsafe,
    }
    dispatcher.implement_the_rest(torch.library.fallthrough_kernel, AUTOCAST_KEY)
    for name in dispatcher.operator_names("aten"):
        policy = policies.get(name.removeprefix("aten::").partition(".")[0])
        # Even a build without CUDA knows which overloads CUDA casts.
        if policy is not None and dispatcher.has_kernel(name, "AutocastCUDA"):
            dispatcher.implement(name, partial(_cast_and_call, name, policy), AUTOCAST_KEY)


@untraced
def _cast_and_call(name: str, policy: Policy, /, *args: Any, **kwargs: Any) -> Any:
    with _turned_off(), dispatcher.without_function_modes():
        dtype = policy([x for x in tree_leaves((args, kwargs)) if _can_cast(x)])
        args, kwargs = tree_map_only(_can_cast, lambda x: x.to(dtype), (args, kwargs))
        return operator(name)(*args, **kwargs)


def _can_cast(value: Any) -> bool:
    return tensors.is_on_device(value) and value.is_floating_point() and value.dtype != torch.double


def _lower_precision(castable: list[Tensor]) -> torch.dtype:
    return torch.get_autocast_dtype(context.TYPE)


def _widest(castable: list[Tensor]) -> torch.dtype:
    is_wide = any(tensor.dtype == torch.float32 for tensor in castable)
    return torch.float32 if is_wide else _lower_precision(castable)


def _unsafe(castable: list[Tensor]) -> NoReturn:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast, on sim as on CUDA. Use "
        "binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )
