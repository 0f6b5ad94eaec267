"""Points `torch.cuda` at the simulator.

Most of its functions stay torch's own, and only what they call in C++ is replaced.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from .. import accelerator, context, generators, memory, module, statistics, streams
from ..dispatcher import untraced

NAME = "Simulated GPU (torchtestkit)"
CAPACITY = 8 << 30
_CUDA_VERSION = "12.8"

_FROM_THE_MODULE = """
    is_available is_initialized _is_in_bad_fork device_count current_device synchronize
    manual_seed manual_seed_all get_amp_supported_dtype set_sync_debug_mode get_sync_debug_mode
    Stream Event StreamContext stream current_stream default_stream set_stream
"""
_FROM_STATISTICS = """
    memory_allocated max_memory_allocated memory_reserved max_memory_reserved empty_cache
    mem_get_info memory_stats_as_nested_dict reset_peak_memory_stats reset_accumulated_memory_stats
"""


@dataclass(frozen=True)
class Properties:
    """Describes a GPU of compute capability 8.0."""

    uuid: uuid.UUID
    pci_bus_id: int
    name: str = NAME
    gcnArchName: str = NAME
    major: int = 8
    minor: int = 0
    total_memory: int = CAPACITY
    multi_processor_count: int = 108
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65_536
    shared_memory_per_block: int = 49_152
    shared_memory_per_block_optin: int = 166_912
    shared_memory_per_multiprocessor: int = 167_936
    L2_cache_size: int = 40 << 20
    warp_size: int = 32
    clock_rate: int = 1_410_000
    memory_clock_rate: int = 1_215_000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0


class _DefaultGenerators(Sequence[torch.Generator]):
    def __len__(self) -> int:
        return context.state.count

    def __getitem__(self, index: Any) -> Any:
        return [generators.default(n) for n in range(len(self))][index]


def install() -> None:
    memory.Ledger.unit, memory.Ledger.capacity = 512, CAPACITY
    _replace(
        **{name: getattr(module, name) for name in _FROM_THE_MODULE.split()},
        **{name: getattr(statistics, name) for name in _FROM_STATISTICS.split()},
        _initialized=True,
        _lazy_init=untraced(lambda: context.launch()),
        _lazy_call=untraced(lambda call, **options: call()),
        _exchange_device=accelerator.exchange,
        _maybe_exchange_device=accelerator.exchange,
        _get_device_properties=lambda index: Properties(uuid.UUID(int=index), index),
        _sleep=_do_nothing,
        default_generators=_DefaultGenerators(),
        get_arch_list=lambda: ["sm_80"],
        get_allocator_backend=lambda: "native",
        is_current_stream_capturing=lambda: False,
    )
    natives = {
        "_cuda_setDevice": accelerator.exchange,
        "_cuda_getDevice": module.current_device,
        "_cuda_canDeviceAccessPeer": lambda one, other: one != other,
        "_cuda_getCurrentRawStream": lambda index: streams.current_stream(index).cuda_stream,
        "_cuda_isCurrentStreamCapturing": lambda: False,
        "_cuda_setMemoryFraction": _set_fraction,
        "_cuda_getMemoryFraction": lambda index: memory.ledgers[index].fraction,
        "_cuda_get_sync_debug_mode": module.get_sync_debug_mode,
        "_cuda_set_sync_debug_mode": module.set_sync_debug_mode,
        **dict.fromkeys(("_cuda_ipc_collect", "_cuda_clearCublasWorkspaces"), _do_nothing),
        **dict.fromkeys(("_cuda_sleep", "_host_emptyCache"), _do_nothing),
        # Inductor imports these from any torch that says it was built for CUDA.
        "_cuda_CUDAAllocator_AllocatorState": type("AllocatorState", (), {}),
        "_set_cached_tensors_enabled": _do_nothing,
    }
    vars(torch._C).update(_known_as("torch._C", natives))
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    vars(torch.cuda.nvtx)["_nvtx"] = SimpleNamespace(**dict.fromkeys(marks, lambda *args: 0))
    vars(torch.backends.cuda)["is_built"] = lambda: True
    vars(sys.modules["torch.backends.cudnn"].m)["is_acceptable"] = lambda tensor: False
    # Code that has found a GPU takes for granted that this is a version.
    vars(torch.version)["cuda"] = torch.version.cuda or _CUDA_VERSION


def _replace(**replacements: object) -> None:
    """Sets names in `torch.cuda`, and in each of its modules that defines or imports them."""
    replacements = _known_as("torch.cuda", replacements)
    vars(torch.cuda).update(replacements)
    for name in ("memory", "random", "streams", "graphs"):
        namespace = vars(sys.modules[f"torch.cuda.{name}"])
        namespace.update({key: replacements[key] for key in replacements.keys() & namespace})


def _known_as(home: str, replacements: Mapping[str, object]) -> dict[str, object]:
    """Makes each function a copy with its new name, since the compiler goes by both."""
    known = dict(replacements)
    for name, value in replacements.items():
        if isinstance(value, FunctionType):
            copy = FunctionType(
                value.__code__, value.__globals__, name, value.__defaults__, value.__closure__
            )
            copy.__module__, copy.__qualname__, known[name] = home, name, copy
    return known


def _do_nothing(*args: object) -> None:
    pass


def _set_fraction(fraction: float, index: int) -> None:
    memory.ledgers[index].fraction = fraction
