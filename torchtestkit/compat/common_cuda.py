"""Says what this machine's GPU can do. A name that needs the device is worked out on first use."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .. import _devices
from ._builds import HAS_CUDA, IS_ROCM, capability, cudnn_version, is_amd
from ._missing import explain_missing

TEST_CUDA = HAS_CUDA
TEST_MULTIGPU = _devices.KNOWN["cuda"].count() > 1

SM80OrLater: bool
SM90OrLater: bool
PLATFORM_SUPPORTS_CUDNN_ATTENTION: bool
PLATFORM_SUPPORTS_FLASH_ATTENTION: bool
PLATFORM_SUPPORTS_FP8_SPARSE: bool


@contextmanager
def tf32_off() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before, matmul.allow_tf32 = matmul.allow_tf32, False
    try:
        # `flags` works even where a helper has frozen cuDNN's settings.
        with cudnn.flags(
            cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False
        ):
            yield
    finally:
        matmul.allow_tf32 = before


def _has_flash_attention() -> bool:
    if IS_ROCM:
        return is_amd("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
    if HAS_CUDA:
        return capability() >= (8, 0) and sys.platform != "win32"
    return _devices.KNOWN["xpu"].count() > 0


def _has_cudnn_attention() -> bool:
    return not IS_ROCM and capability() >= (8, 0) and (cudnn_version() or 0) >= 90000


def _has_sparse_fp8() -> bool:
    if IS_ROCM:
        return is_amd("gfx950")
    return capability() >= (8, 9) and (torch.backends.cusparselt.version() or 0) >= 602


__getattr__ = explain_missing(
    __name__,
    SM80OrLater=lambda: capability() >= (8, 0),
    SM90OrLater=lambda: capability() >= (9, 0),
    PLATFORM_SUPPORTS_CUDNN_ATTENTION=_has_cudnn_attention,
    PLATFORM_SUPPORTS_FLASH_ATTENTION=_has_flash_attention,
    PLATFORM_SUPPORTS_FP8_SPARSE=_has_sparse_fp8,
)
