"""Replaces the functions of autocast that mean CUDA's own slot when they are given no device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def install() -> None:
    get_dtype, set_dtype = torch.get_autocast_dtype, torch.set_autocast_dtype
    is_on = torch.is_autocast_enabled
    turn: Callable[..., None] = torch.set_autocast_enabled

    def is_autocast_enabled(device_type: str = "cuda") -> bool:
        return is_on(device_type)

    def set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
        turn(*["cuda"] * (len(args) + len(kwargs) == 1), *args, **kwargs)

    def get_autocast_gpu_dtype() -> torch.dtype:
        return get_dtype("cuda")

    def set_autocast_gpu_dtype(dtype: torch.dtype) -> None:
        set_dtype("cuda", dtype)

    replacements: tuple[Callable[..., Any], ...] = (
        *(is_autocast_enabled, set_autocast_enabled),
        *(get_autocast_gpu_dtype, set_autocast_gpu_dtype),
    )
    for function in replacements:
        name = function.__name__
        functools.update_wrapper(function, getattr(torch, name))
        vars(torch)[name] = vars(torch._C)[name] = function
