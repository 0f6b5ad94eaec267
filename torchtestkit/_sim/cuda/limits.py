"""Turns what only a real GPU can do into a skip that says so."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..._base.imports import after_import
from .. import findings

_OF_TORCH_CUDA = {
    "CUDA graphs": "graph_pool_handle make_graphed_callables",
    "direct calls to CUDA's runtime": """
        cudart current_blas_handle get_stream_from_external caching_allocator_alloc _compile_kernel
    """,
    "the internals of CUDA's allocator": "memory_snapshot change_current_allocator",
    "a GPU's sensors": """
        utilization memory_usage device_memory_used temperature power_draw clock_rate
        list_gpu_processes
    """,
}
_SHARING = "sending a tensor on the device to another process"


def install() -> None:
    for what, names in _OF_TORCH_CUDA.items():
        vars(torch.cuda).update({name: _refusal(what) for name in names.split()})
    vars(torch.cuda.profiler)["cudart"] = _refusal("profiling a GPU")
    classes = {
        "CUDA graphs": (torch.cuda.CUDAGraph, torch.cuda.graph),
        "the internals of CUDA's allocator": (torch.cuda.MemPool,),
        "streams that were made outside torch": (torch.cuda.ExternalStream,),
    }
    for what, refused in classes.items():
        for cls in refused:
            setattr(cls, "__new__", _refusal(what))  # noqa: B010
    setattr(torch.cuda.jiterator._JittedFunction, "__call__", _refusal("the jiterator"))  # noqa: B010
    setattr(torch.UntypedStorage, "_share_cuda_", _refusal(_SHARING))  # noqa: B010
    vars(torch._C)["_accelerator_getDeviceCapability"] = _refusal("a list of supported dtypes")
    _profile_the_host_only()
    after_import("triton.runtime.driver", _refuse_triton)


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise findings.limit(what)

    return refuse


def _profile_the_host_only() -> None:
    """Leaves the GPU out of the default activities, and skips a test that asks for it by name."""
    on_the_host = {torch.profiler.ProfilerActivity.CPU}
    for module in (torch.profiler, sys.modules["torch.profiler.profiler"]):
        vars(module)["supported_activities"] = on_the_host.copy
    profile: Any = torch.autograd.profiler.profile
    initialise = profile.__init__

    @functools.wraps(initialise)
    def __init__(self: Any, *args: Any, **options: Any) -> None:
        if options.get("use_device") == "cuda" or options.get("use_cuda"):
            raise findings.limit("profiling a GPU")
        initialise(self, *args, **options)

    profile.__init__ = __init__


def _refuse_triton() -> None:
    """Each launch of a kernel, and each question about the GPU, asks for Triton's driver."""
    vars(sys.modules["triton.runtime.driver"])["_create_driver"] = _refusal("Triton's kernels")
