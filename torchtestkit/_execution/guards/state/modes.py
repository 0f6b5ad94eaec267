"""Tracks the defaults and modes that decide what a tensor operation means.

Most are what a `with` block sets, and leak when a test enters the block and never leaves it. They
are put back even if an import changed them, or one script's `torch.set_grad_enabled(False)` would
reach every later test.
"""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from .... import _devices
from . import tracking

_track = partial(tracking.track, policy=tracking.ALWAYS_PUT_BACK)


def register() -> None:
    _defaults()
    _autograd()
    _autocast()


def _defaults() -> None:
    _track("torch dispatch modes", _dispatch_modes, _set_dispatch_modes)
    _track("torch function modes", _function_modes, _leave_function_modes)
    if torch.backends.cuda.is_built() or _devices.present_accelerators():
        _track("the default tensor type's device", torch._C._get_default_device, _set_tensor_type)
    _track("the default dtype", torch.get_default_dtype, torch.set_default_dtype)
    _track("the default device", _default_device, torch.set_default_device)


def _dispatch_modes() -> tuple[Any, ...]:
    if depth := torch._C._len_torch_dispatch_stack():
        return tuple(map(torch._C._get_dispatch_stack_at, range(depth)))
    return ()


def _set_dispatch_modes(wanted: tuple[Any, ...]) -> None:
    """Leaves each mode by its own `__exit__`, which also resets the flags that the mode set."""
    for mode in reversed(_dispatch_modes()):
        if _dispatch_modes().count(mode) > wanted.count(mode):
            mode.__exit__(None, None, None)
    for mode in wanted:
        if mode not in _dispatch_modes():
            mode.__enter__()


def _function_modes() -> int:
    """Counts the open modes, apart from the one at the bottom that gives the default device."""
    depth = torch._C._len_torch_function_stack()
    return depth and depth - (_default_device() is not None)


def _leave_function_modes(depth: int) -> None:
    """Ends what `with torch.device(...)` and its kin began."""
    while _function_modes() > depth:
        torch._C._pop_torch_function_stack()


def _set_tensor_type(device: str) -> None:
    """Moves the default tensor type to a device. Its dtype is tracked as the default dtype."""
    dtype = torch.get_default_dtype()
    torch.set_default_tensor_type(f"torch.{device}.FloatTensor".replace(".cpu.", "."))
    torch.set_default_dtype(dtype)


def _default_device() -> torch.device | None:
    # `torch.get_default_device()` allocates a tensor there, which would initialise the device.
    module = sys.modules.get("torch.utils._device")
    return None if module is None else getattr(module, "CURRENT_DEVICE", None)


def _autograd() -> None:
    native: Any = torch._C
    _track("inference mode", torch.is_inference_mode_enabled, _set_inference_mode)
    _track("grad mode", torch.is_grad_enabled, torch.set_grad_enabled)
    _track("forward grad mode", native._is_fwd_grad_enabled, native._set_fwd_grad_enabled)
    _track("the forward AD level", partial(getattr, forward_ad, "_current_level"), _leave_levels)
    _track(
        "anomaly detection",
        torch.is_anomaly_enabled,
        lambda is_on: torch.set_anomaly_enabled(is_on, torch.is_anomaly_check_nan_enabled()),
    )
    _track(
        "anomaly detection's check_nan",
        torch.is_anomaly_check_nan_enabled,
        lambda is_on: torch.set_anomaly_enabled(torch.is_anomaly_enabled(), is_on),
    )
    if top := getattr(native._autograd, "_top_saved_tensors_default_hooks", None):
        _track("the saved tensors hooks", partial(top, True), _set_saved_tensors_hooks)
    _track(
        "the reason that saved tensors hooks are disabled",
        native._autograd._saved_tensors_hooks_get_disabled_error_message,
        _disable_saved_tensors_hooks,
    )


_entered_for_good: list[torch.inference_mode] = []


def _set_inference_mode(enabled: bool) -> None:
    # There is no setter, and the mode lasts only as long as the object that entered it.
    _entered_for_good.append(torch.inference_mode(enabled))
    _entered_for_good[-1].__enter__()


def _leave_levels(level: int) -> None:
    while forward_ad._current_level > level:
        forward_ad.exit_dual_level()


def _set_saved_tensors_hooks(wanted: tuple[Any, Any] | None) -> None:
    """Pops the stack of hooks down to the `wanted` pair. Torch shows only the top of the stack."""
    native: Any = torch._C._autograd
    while (top := native._top_saved_tensors_default_hooks(True)) not in (wanted, None):
        native._pop_saved_tensors_default_hooks()
    if top is None and wanted is not None:
        native._push_saved_tensors_default_hooks(*wanted)


def _disable_saved_tensors_hooks(reason: str | None) -> None:
    if reason is None:
        torch._C._autograd._saved_tensors_hooks_enable()
    else:
        torch._C._autograd._saved_tensors_hooks_disable(reason)


def _autocast() -> None:
    for device in dict.fromkeys(
        ["cpu", "cuda", *(d.type for d in _devices.present_accelerators())]
    ):
        for name, read, write in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("the autocast dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        ):
            _track(f"{name} on {device}", partial(read, device), partial(write, device))
    _track("the autocast cache", torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled)
    _track("autocast nesting", _autocast_depth, _unwind_autocast)


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _unwind_autocast(depth: int) -> None:
    """Cached casts are dropped only at depth zero, so a leaked level would serve stale weights."""
    while _autocast_depth() > depth:
        torch.autocast_decrement_nesting()
    torch.clear_autocast_cache()
