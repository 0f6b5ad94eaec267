"""Tracks the flags that torch keeps in C++, which include most of `torch.backends`.

They are read and written through `torch._C`. The public attributes cost ten times as much to read,
and refuse to be set once something has frozen them, as importing torch's own `op_db` does.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...._numerics import precision
from .changes import UNKNOWN
from .tracking import Policy, track

_NATIVE: Any = torch._C

# Each row has what a failure calls the flag, and the names of its getter and its setter in
# `torch._C`. A row is skipped on a version or a build of torch that lacks either function.
_BACKENDS = """
    cudnn.enabled                 _get_cudnn_enabled              _set_cudnn_enabled
    cudnn.benchmark               _get_cudnn_benchmark            _set_cudnn_benchmark
    cudnn.benchmark_limit         _cuda_get_cudnn_benchmark_limit _cuda_set_cudnn_benchmark_limit
    cudnn.deterministic           _get_cudnn_deterministic        _set_cudnn_deterministic
    cudnn.depthwise_kernel        _get_cudnn_depthwise_kernel     _set_cudnn_depthwise_kernel
    miopen.immediate              _get_miopen_immediate           _set_miopen_immediate
    mkldnn.enabled                _get_mkldnn_enabled             _set_mkldnn_enabled
    mkldnn.deterministic          _get_mkldnn_deterministic       _set_mkldnn_deterministic
    mkldnn.allow_tf32             _get_onednn_allow_tf32          _set_onednn_allow_tf32
    nnpack.enabled                _get_nnpack_enabled             _set_nnpack_enabled
    cuda.flash_sdp_enabled()      _get_flash_sdp_enabled          _set_sdp_use_flash
    cuda.math_sdp_enabled()       _get_math_sdp_enabled           _set_sdp_use_math
    cuda.cudnn_sdp_enabled()      _get_cudnn_sdp_enabled          _set_sdp_use_cudnn
    cuda.mem_efficient_sdp_enabled()
        _get_mem_efficient_sdp_enabled _set_sdp_use_mem_efficient
    cuda.fp16_bf16_reduction_math_sdp_allowed()
        _get_math_sdp_allow_fp16_bf16_reduction _set_math_sdp_allow_fp16_bf16_reduction
    cuda.preferred_linalg_library()
        _get_linalg_preferred_backend _set_linalg_preferred_backend
    cuda.preferred_rocm_fa_library()
        _get_rocm_fa_preferred_backend _set_rocm_fa_preferred_backend
    cuda.matmul.allow_fp16_accumulation
        _get_cublas_allow_fp16_accumulation _set_cublas_allow_fp16_accumulation
    cuda.matmul.prefer_cublaslt_grouped_gemm
        _get_cublaslt_prefer_grouped_gemm _set_cublaslt_prefer_grouped_gemm
    cuda.matmul.allow_fp16_reduced_precision_reduction
        _get_cublas_allow_fp16_reduced_precision_reduction
        _set_cublas_allow_fp16_reduced_precision_reduction
    cuda.matmul.allow_bf16_reduced_precision_reduction
        _get_cublas_allow_bf16_reduced_precision_reduction
        _set_cublas_allow_bf16_reduced_precision_reduction
"""
_OTHERS = """
    is_warn_always_enabled()      _get_warnAlways                 _set_warnAlways
    cuda.get_sync_debug_mode()    _cuda_get_sync_debug_mode       _cuda_set_sync_debug_mode
    jit.onednn_fusion_enabled()   _jit_llga_enabled               _jit_set_llga_enabled
    jit.optimized_execution       _get_graph_executor_optimize    _set_graph_executor_optimize
    autograd.is_multithreading_enabled()
        _is_multithreading_enabled _set_multithreading_enabled
    autograd.is_view_replay_enabled()
        _is_view_replay_enabled _set_view_replay_enabled
    autograd.graph.set_warn_on_accumulate_grad_stream_mismatch
        _warn_on_accumulate_grad_stream_mismatch _set_warn_on_accumulate_grad_stream_mismatch
    autograd.graph.set_override_stale_capture_stream
        _override_stale_capture_stream _set_override_stale_capture_stream
    sparse.check_sparse_tensor_invariants.is_enabled()
        _check_sparse_tensor_invariants _set_check_sparse_tensor_invariants
    utils.deterministic.fill_uninitialized_memory
        _get_deterministic_fill_uninitialized_memory _set_deterministic_fill_uninitialized_memory
    utils.backcompat.broadcast_warning.enabled
        _get_backcompat_broadcast_warn _set_backcompat_broadcast_warn
    utils.backcompat.keepdim_warning.enabled
        _get_backcompat_keepdim_warn _set_backcompat_keepdim_warn
"""
# These have no public name, so a failure calls each by its getter.
_UNNAMED = """
    _get_overrideable_sdp_enabled                   _set_sdp_use_overrideable
    _get_fa3_sdp_enabled                            _set_sdp_use_fa3
    _get_fa4_sdp_enabled                            _set_sdp_use_fa4
    _get_native_aot_enabled                         _set_native_aot_enabled
    _get_cpu_allow_fp16_reduced_precision_reduction _set_cpu_allow_fp16_reduced_precision_reduction
    _get_sm_carveout_experimental                   _set_sm_carveout_experimental
    _get_autograd_fallback_mode                     _set_autograd_fallback_mode
    _is_grad_layout_enforcement_enabled             _set_grad_layout_enforcement_enabled
    _get_dtensor_allow_implicit_replication         _set_dtensor_allow_implicit_replication
    _jit_texpr_fuser_enabled                        _jit_set_texpr_fuser_enabled
    _jit_can_fuse_on_cpu                            _jit_override_can_fuse_on_cpu
    _jit_can_fuse_on_gpu                            _jit_override_can_fuse_on_gpu
"""


def rows() -> list[tuple[str, str, str]]:
    """Returns the name, the getter and the setter of each flag in the tables above."""

    def split(table: str, width: int) -> list[list[str]]:
        words = table.split()
        return [words[start : start + width] for start in range(0, len(words), width)]

    return [
        *((f"torch.backends.{name}", get, set) for name, get, set in split(_BACKENDS, 3)),
        *((f"torch.{name}", get, set) for name, get, set in split(_OTHERS, 3)),
        *((f"torch._C.{get}()", get, set) for get, set in split(_UNNAMED, 2)),
    ]


def register() -> None:
    for name, getter, setter in rows():
        if hasattr(_NATIVE, getter) and hasattr(_NATIVE, setter):
            track(name, getattr(_NATIVE, getter), partial(_call, getattr(_NATIVE, setter)))
    _kernel_choices()
    for switch in precision.switches():
        track(switch.name, switch.read, switch.write)
    _determinism()
    # There is no getter, but the setting is the processor's, so Python's own floats obey it too.
    is_flushed = partial(operator.eq, math.ulp(0.0), 0.0)
    track("torch.set_flush_denormal", is_flushed, torch.set_flush_denormal)


def _call(setter: Callable[..., object], value: object) -> None:
    """Calls a setter with what its getter returned, which is a tuple if it takes two arguments."""
    setter(*value if isinstance(value, tuple) else (value,))


def _determinism() -> None:
    # The public setter imports inductor, to set a config entry that is tracked by itself.
    write = _NATIVE._set_deterministic_algorithms
    is_on = _NATIVE._get_deterministic_algorithms
    only_warns = _NATIVE._get_deterministic_algorithms_warn_only
    track("deterministic algorithms", is_on, lambda value: write(value, warn_only=only_warns()))
    track(
        "warn_only of deterministic algorithms",
        only_warns,
        lambda value: write(is_on(), warn_only=value),
    )


def _kernel_choices() -> None:
    engines: Any = torch.backends.quantized
    track(
        "torch.backends.quantized.engine",
        _NATIVE._get_qengine,
        _NATIVE._set_qengine,
        Policy(shown=getattr(engines, "_get_qengine_str", int)),
    )
    track(
        "the priority order of sdpa_kernel",
        _NATIVE._get_sdp_priority_order,
        _NATIVE._set_sdp_priority_order,
        Policy(keep=_order_chosen_for_the_gpu),
    )
    track(
        "torch.backends.cuda.preferred_blas_library()",
        _blas_on_rocm if torch.version.hip else _NATIVE._get_blas_preferred_backend,
        _NATIVE._set_blas_preferred_backend,
    )


def _order_chosen_for_the_gpu(before: list[int], after: list[int]) -> list[int]:
    """The first attention call on some GPUs puts the vendor's kernel first, once and for all."""
    kinds = _NATIVE._SDPBackend
    cudnn_first = (kinds.CUDNN_ATTENTION, kinds.FLASH_ATTENTION, kinds.EFFICIENT_ATTENTION)
    by_cuda = torch.cuda.is_initialized() and after[:3] == [*map(int, cudnn_first)]
    by_xpu = torch.xpu.is_initialized() and after[0] == int(kinds.OVERRIDEABLE)
    return after if by_cuda or by_xpu else before


def _blas_on_rocm() -> object:
    """On ROCm the getter asks each GPU what it is, which would start the driver."""
    return _NATIVE._get_blas_preferred_backend() if torch.cuda.is_initialized() else UNKNOWN
