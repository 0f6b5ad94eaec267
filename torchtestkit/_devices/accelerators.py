"""Describes the accelerators that torch ships with."""

from __future__ import annotations

from typing import Any

import torch

from .interface import Device

_DOUBLES = (torch.float64, torch.complex128)


class Gpu(Device):
    """Describes a device type whose torch module is modelled on `torch.cuda`."""

    one_per_rank = True

    @property
    def _module(self) -> Any:
        return getattr(torch, self.type)

    def count(self) -> int:
        # `is_available()` would make every later fork unusable.
        return int(self._module.device_count())

    def name(self, index: int = 0) -> str:
        return f"{self.type}:{index}"

    def is_initialized(self) -> bool:
        return bool(self._module.is_initialized())

    def allocated(self) -> int | None:
        if not self.is_initialized():
            return 0
        return sum(self._module.memory_allocated(index) for index in range(self.count()))

    def synchronize(self) -> None:
        self._module.synchronize()
        # That call covers the current device. Waiting on an unused device would create a context
        # there.
        if (count := self.count()) > 1:
            for index in range(count):
                if index != self.current_index() and self._is_used(index):
                    self._module.synchronize(index)

    def _is_used(self, index: int) -> bool:
        return bool(self._module.memory_reserved(index))

    def free_memory(self) -> int | None:
        cached = self._module.memory_reserved() - self._module.memory_allocated()
        return int(self._module.mem_get_info()[0] + cached)

    def current_index(self) -> int:
        return int(self._module.current_device()) if self.is_initialized() else 0

    def set_index(self, index: int) -> None:
        self._module.set_device(index)


class Cuda(Gpu):
    """Describes NVIDIA's GPUs, and AMD's under ROCm, where torch keeps the names cuda and nccl."""

    type = "cuda"
    backend = "nccl"
    ships_with_torch = True

    def release_workspaces(self) -> None:
        # cuBLAS takes a workspace from torch's allocator for each stream, at its first call.
        release = getattr(torch._C, "_cuda_clearCublasWorkspaces", None)
        if release is not None and self.is_initialized():
            release()

    def supports(self, dtype: torch.dtype) -> bool:
        return dtype != torch.bfloat16 or torch.cuda.is_bf16_supported()

    def capability(self) -> tuple[int, ...] | None:
        return torch.cuda.get_device_capability()


class Xpu(Gpu):
    type = "xpu"
    backend = "xccl"
    ships_with_torch = True

    def supports(self, dtype: torch.dtype) -> bool:
        return dtype not in _DOUBLES or bool(torch.xpu.get_device_properties().has_fp64)


class Mps(Device):
    type = "mps"
    ships_with_torch = True
    reports_errors_once = True

    def count(self) -> int:
        return torch.mps.device_count()

    def name(self, index: int = 0) -> str:
        return f"mps:{index}"

    def is_initialized(self) -> bool:
        # torch cannot tell, so a device that is there is taken to be in use.
        return torch.backends.mps.is_available()

    def allocated(self) -> int | None:
        return torch.mps.current_allocated_memory() if self.is_initialized() else 0

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def supports(self, dtype: torch.dtype) -> bool:
        return dtype not in _DOUBLES and not (dtype.is_floating_point and dtype.itemsize == 1)

    def free_memory(self) -> int | None:
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
