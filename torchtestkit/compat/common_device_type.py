"""Supports tests that are written once for all devices, with decorators for single devices."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch

from .._variants.wrapping import Decorator
from ._axes import dtypes as dtypes
from ._builds import HAS_CUDA, IS_ROCM, cudnn_version, is_amd, release
from ._by_device import deviceCountAtLeast as deviceCountAtLeast
from ._by_device import expectedFailure as expectedFailure
from ._by_device import largeTensorTest as largeTensorTest
from ._by_device import onlyOn as onlyOn
from ._by_device import precisionOverride as precisionOverride
from ._by_device import skip_on, with_flags_off
from ._by_device import skipIf as skipIf
from ._by_device import tol as tol
from ._by_device import toleranceOverride as toleranceOverride
from ._instantiate import instantiate_device_type_tests as instantiate_device_type_tests
from ._missing import explain_missing
from ._operators import OpDTypes as OpDTypes
from ._operators import ops as ops
from ._operators import skip as skip
from ._operators import skipOps as skipOps
from ._operators import xfail as xfail

dtypesIfCPU = partial(dtypes, device_type="cpu")
dtypesIfCUDA = partial(dtypes, device_type="cuda")
dtypesIfHPU = partial(dtypes, device_type="hpu")
dtypesIfMPS = partial(dtypes, device_type="mps")
dtypesIfXPU = partial(dtypes, device_type="xpu")
dtypesIfPRIVATEUSE1 = partial(dtypes, device_type="privateuse1")

_NATIVE = ("cpu", "cuda", "meta", "mps", "mtia", "xpu", "privateuse1")

onlyCPU = onlyOn("cpu")
onlyCUDA = onlyOn("cuda")
onlyHPU = onlyOn("hpu")
onlyMPS = onlyOn("mps")
onlyXPU = onlyOn("xpu")
onlyPRIVATEUSE1 = onlyOn("privateuse1")
onlyCUDAAndPRIVATEUSE1 = onlyOn(["cuda", "privateuse1"])
onlyNativeDeviceTypes = onlyOn(_NATIVE)
onlyAccelerator = skip_on(["cpu", "meta"], "needs an accelerator")


def onlyNativeDeviceTypesAnd(devices: str | Iterable[str] | None = None) -> Decorator:
    return onlyOn([*_NATIVE, *([devices] if isinstance(devices, str) else devices or ())])


def _only_if(condition: bool, decorator: Decorator) -> Decorator:
    return decorator if condition else lambda test: test


def _on_macos_before(major: int, decorator: Decorator) -> Decorator:
    return _only_if(() < release(platform.mac_ver()[0]) < (major,), decorator)


expectedFailureCPU = expectedFailure("cpu")
expectedFailureCUDA = expectedFailure("cuda")
expectedFailureHPU = expectedFailure("hpu")
expectedFailureMeta = expectedFailure("meta")
expectedFailureMPS = expectedFailure("mps")
expectedFailureMPSComplex = expectedFailure("mps", torch.complex64)
expectedFailureMPSPre14 = _on_macos_before(14, expectedFailureMPS)
expectedFailureMPSPre15 = _on_macos_before(15, expectedFailureMPS)
expectedFailureMPSPre27 = _on_macos_before(27, expectedFailureMPS)
expectedFailureIfRocm = _only_if(IS_ROCM, expectedFailureCUDA)
expectedFailureXLA = expectedFailure("xla")
expectedFailureXPU = expectedFailure("xpu")

skipCPUIf = partial(skipIf, device_type="cpu")
skipCUDAIf = partial(skipIf, device_type="cuda")
skipGPUIf = partial(skipIf, device_type=["cuda", "xpu"])
skipHPUIf = partial(skipIf, device_type="hpu")
skipLazyIf = partial(skipIf, device_type="lazy")
skipMetaIf = partial(skipIf, device_type="meta")
skipMPSIf = partial(skipIf, device_type="mps")
skipXLAIf = partial(skipIf, device_type="xla")
skipXPUIf = partial(skipIf, device_type="xpu")
skipPRIVATEUSE1If = partial(skipIf, device_type="privateuse1")

skipHPU = skip_on("hpu", "does not run on hpu")
skipLazy = skip_on("lazy", "does not run on lazy tensors")
skipMeta = skip_on("meta", "does not run on meta tensors")
skipMPS = skip_on("mps", "does not run on mps")
skipXLA = skip_on("xla", "does not run on xla")
skipXPU = skip_on("xpu", "does not run on xpu")
skipPRIVATEUSE1 = skip_on("privateuse1", "does not run on an out-of-tree device")

_HAS_MKL = torch.backends.mkl.is_available()

skipCPUIfNoFFT = skipCPUIf(not torch._C.has_spectral, "needs FFT")
skipCPUIfNoLapack = skipCPUIf(not torch._C.has_lapack, "needs LAPACK")
skipCPUIfNoMkl = skipCPUIf(not _HAS_MKL, "needs MKL")
skipCPUIfNoMklSparse = skipCPUIf(not _HAS_MKL or sys.platform == "win32", "needs sparse MKL")
skipCPUIfNoMkldnn = skipCPUIf(not torch.backends.mkldnn.is_available(), "needs oneDNN")

skipCUDAIfNoMagma = skip_on("cuda", "needs MAGMA", lambda: not torch.cuda.has_magma)
skipCUDAIfNoMagmaAndNoCusolver = skipCUDAIfNoCusolverROCMIfNoMagma = skip_on(
    "cuda", "needs MAGMA or cuSOLVER", lambda: IS_ROCM and not torch.cuda.has_magma
)
# Every GPU build that the kit supports has a solver, and a generic sparse API.
skipCUDAIfNoCusolver = skipCUDAIfNoMagmaAndNoLinalgsolver = skipCUDAIf(False, "needs a solver")
skipCUDAIfNoSparseGeneric = skipCUDAIf(False, "needs a generic sparse API")
skipCUDAIfNoCusparseGeneric = skipCUDAIf(IS_ROCM, "needs cuSPARSE")
skipCUDAIfNoHipsparseGeneric = skipCUDAIf(not IS_ROCM, "needs hipSPARSE")
skipCUDAIfNotRocm = skipCUDAIf(not IS_ROCM, "needs ROCm")
skipCUDAIfMiopen = skipCUDAIf(IS_ROCM, "does not work with MIOpen")
skipCUDAIfNoCudnn = skip_on("cuda", "needs cuDNN", lambda: not cudnn_version())
skipCUDAIfNoMiopen = skip_on("cuda", "needs MIOpen", lambda: not (IS_ROCM and cudnn_version()))
skipCUDAIfNotMiopenSuggestNHWC = skipCUDAIf(
    os.environ.get("PYTORCH_MIOPEN_SUGGEST_NHWC") != "1", "needs PYTORCH_MIOPEN_SUGGEST_NHWC=1"
)


def skipCUDAIfRocm(func: Any = None, *, msg: str = "does not work on ROCm") -> Any:
    mark = skipCUDAIf(IS_ROCM, msg)
    return mark if func is None else mark(func)


def skipCUDAIfMIG(func: Any = None, *, msg: str = "does not work on a MIG slice") -> Any:
    mark = skip_on("cuda", msg, lambda: "MIG" in torch.cuda.get_device_name().split())
    return mark if func is None else mark(func)


def skipCUDAIfRocmVersionLessThan(version: Sequence[int] | None = None) -> Decorator:
    is_older = version is None or release(torch.version.hip) < tuple(version)
    return skipCUDAIf(is_older, f"needs ROCm {version}")


def skipCUDAIfRocmHipBlasltVersionLessThan(version: Sequence[int] | None = None) -> Decorator:
    def is_older() -> bool:
        number = IS_ROCM and getattr(torch._C, "_cuda_getHipblasltVersion", int)()
        found = (number // 10000, number // 100 % 100, number % 100)
        return not number or version is None or found < tuple(version)

    return skip_on("cuda", f"needs hipBLASLt {version}", is_older)


def skipCUDAIfCudnnVersionLessThan(version: int = 0) -> Decorator:
    return skip_on("cuda", f"needs cuDNN {version}", lambda: (cudnn_version() or -1) < version)


def skipCUDAIfVersionLessThan(versions: Sequence[int]) -> Decorator:
    """As in PyTorch, a CUDA build that is too old skips the test on every device."""
    return skipIf(() < release(torch.version.cuda) < tuple(versions), f"needs CUDA {versions}")


def skipCUDAVersionIn(versions: Sequence[tuple[int, ...]] | None = None) -> Decorator:
    found = release(torch.version.cuda)
    return skipIf(found in (versions or ()), f"does not work with CUDA {found}")


disablecuDNN = partial(with_flags_off, torch.backends.cudnn)
disableMkldnn = partial(with_flags_off, torch.backends.mkldnn)


def get_all_device_types() -> list[str]:
    return ["cpu", "cuda"] if HAS_CUDA else ["cpu"]


e4m3_type: torch.dtype
e5m2_type: torch.dtype

__getattr__ = explain_missing(
    __name__,
    e4m3_type=lambda: torch.float8_e4m3fnuz if is_amd("gfx94") else torch.float8_e4m3fn,
    e5m2_type=lambda: torch.float8_e5m2fnuz if is_amd("gfx94") else torch.float8_e5m2,
)
