"""Registers the global state of torch and of the process that a test may leak to the next."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ... import _devices
from ..plugins import register_state

# Set on first use, by torch and the libraries below it, and relied on from then on.
_SET_BY_TORCH = ("CUDA_MODULE_LOADING", "TRITON_PTXAS_PATH", "TRITON_LIBDEVICE_PATH")
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_SET_BY_PYTEST = "PYTEST_CURRENT_TEST"

_FP32_PRECISIONS = (
    ("generic", "all"),
    *(("cuda", operator) for operator in ("all", "matmul", "conv", "rnn")),
    *(("mkldnn", operator) for operator in ("all", "matmul", "conv", "rnn")),
)


@functools.cache
def register() -> None:
    """Registers in the order of restoring: a setting comes before those that its setter changes.

    This waits for the first test, because some settings exist once for each device of the run.
    """
    _modes()
    _autocast()
    _numerics()
    _process()


def _modes() -> None:
    register_state("the default dtype", torch.get_default_dtype, torch.set_default_dtype)
    register_state("torch function modes", _function_modes, _leave_function_modes)
    register_state("the default device", _default_device, torch.set_default_device)
    register_state("inference mode", torch.is_inference_mode_enabled, _set_inference_mode)
    register_state("grad mode", torch.is_grad_enabled, torch.set_grad_enabled)
    register_state(
        "anomaly detection",
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda value: torch.set_anomaly_enabled(*value),
    )


def _default_device() -> torch.device | None:
    # `torch.get_default_device()` allocates a tensor there, which would initialise the device.
    module = sys.modules.get("torch.utils._device")
    return getattr(module, "CURRENT_DEVICE", None)


def _function_modes() -> int:
    """How many are open, apart from the one at the bottom that gives the default device."""
    depth = torch._C._len_torch_function_stack()
    return depth and depth - (_default_device() is not None)


def _leave_function_modes(depth: int) -> None:
    """Ends what `with torch.device(...)` and its kin began."""
    while _function_modes() > depth:
        torch._C._pop_torch_function_stack()


_entered_for_good: list[torch.inference_mode] = []


def _set_inference_mode(enabled: bool) -> None:
    # There is no setter, and the mode lasts only as long as the object that entered it.
    _entered_for_good.append(torch.inference_mode(enabled))
    _entered_for_good[-1].__enter__()


def _autocast() -> None:
    for device in dict.fromkeys(
        ["cpu", "cuda", *(d.type for d in _devices.present_accelerators())]
    ):
        for name, read, write in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("the autocast dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        ):
            register_state(f"{name} on {device}", partial(read, device), partial(write, device))
    register_state(
        "the autocast cache", torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled
    )
    register_state("autocast nesting", _autocast_depth, _unwind_autocast)


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _unwind_autocast(depth: int) -> None:
    """Cached casts are dropped only at depth zero, so a leaked level would serve stale weights."""
    while _autocast_depth() > depth:
        torch.autocast_decrement_nesting()
    torch.clear_autocast_cache()


def _numerics() -> None:
    register_state(
        "deterministic algorithms",
        lambda: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
    )
    cudnn = torch.backends.cudnn
    for flag in ("enabled", "benchmark", "deterministic"):
        register_state(
            f"cudnn.{flag}", partial(getattr, cudnn, flag), partial(setattr, cudnn, flag)
        )
    _older_spelling(
        "the float32 matmul precision",
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
    )
    _older_spelling(
        "cudnn.allow_tf32",
        partial(getattr, cudnn, "allow_tf32"),
        partial(setattr, cudnn, "allow_tf32"),
    )
    # From torch 2.9. The public attributes call these, at ten times the cost.
    if hasattr(torch._C, "_get_fp32_precision_getter"):
        for key in _FP32_PRECISIONS:
            register_state(
                f"fp32_precision of {'.'.join(key)}",
                partial(torch._C._get_fp32_precision_getter, *key),
                partial(torch._C._set_fp32_precision_setter, *key),
            )


def _older_spelling(name: str, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
    """An older TF32 getter raises while the newer flags disagree with it. It then reads `None`."""

    def careful_read() -> Any:
        try:
            return read()
        except RuntimeError:
            return None

    register_state(name, careful_read, lambda value: value is None or write(value))


def _process() -> None:
    register_state("the thread count", torch.get_num_threads, torch.set_num_threads)
    for device in _devices.present_accelerators():
        if device.count() > 1:
            register_state(
                f"the current {device.type} device", device.current_index, device.set_index
            )
    register_state("os.environ", _environment, _restore_environment)
    register_state("the working directory", _working_directory, lambda path: os.chdir(path or "."))
    if dist.is_available():
        register_state(
            "the default process group",
            dist.is_initialized,
            lambda existed: existed or dist.destroy_process_group(),
        )


def _environment() -> dict[Any, Any]:
    # Decoding every variable, as `dict(os.environ)` does, costs more than all the other reads.
    return dict(getattr(os.environ, "_data", os.environ))


def _restore_environment(saved: dict[Any, Any]) -> None:
    before = {os.fsdecode(name): os.fsdecode(value) for name, value in saved.items()}
    for name in (before.keys() | os.environ.keys()) - {_SET_BY_PYTEST}:
        if name in before:
            if os.environ.get(name) != before[name]:
                os.environ[name] = before[name]
        elif not _is_set_by_torch(name):
            del os.environ[name]


def _is_set_by_torch(name: str) -> bool:
    return name in _SET_BY_TORCH or (name in _CACHES and "torchinductor_" in os.environ[name])


def _working_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:  # A test left it in a temporary folder.
        return None
