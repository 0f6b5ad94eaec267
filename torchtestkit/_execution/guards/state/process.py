"""Tracks what belongs to the process: its environment, folder, threads, device and group."""

from __future__ import annotations

import os
import re
from typing import Any

import torch
import torch.distributed as dist

from .... import _devices
from ...._base import environment, paths
from .tracking import ALWAYS_PUT_BACK, Policy, track

# Set on first use, by torch and the libraries below it, and relied on from then on.
_SET_BY_TORCH = (
    "CUDA_MODULE_LOADING",
    "TRITON_PTXAS_PATH",
    "TRITON_LIBDEVICE_PATH",
    "DISABLE_CUPTI_LAZY_REINIT",
    "TEARDOWN_CUPTI",
    "TORCH_WARM_POOL",
    "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR",
    *(["KMP_DUPLICATE_LIB_OK"] if os.name == "nt" else []),
)
_SET_BY_PYTEST = "PYTEST_CURRENT_TEST"
_INDUCTOR_CACHE, _TRITON_CACHE = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"

_Variables = dict[Any, Any]
"""The environment as `os.environ` stores it, which is as bytes everywhere but on Windows."""

_last_environment: _Variables = {}


def register() -> None:
    track("the thread count", torch.get_num_threads, torch.set_num_threads)
    for device in _devices.present_accelerators():
        if device.count() > 1:
            name = f"the current {device.type} device"
            track(name, device.current_index, device.set_index, ALWAYS_PUT_BACK)
    track(
        "the working directory",
        paths.working_directory,
        lambda path: os.chdir(path or "."),
        ALWAYS_PUT_BACK,
    )
    track("os.environ", _environment, _set_environment, Policy(keep=_kept, excuse=_excused))
    if dist.is_available():
        track(
            "the default process group",
            dist.is_initialized,
            lambda existed: existed or dist.destroy_process_group(),
            ALWAYS_PUT_BACK,
        )


def _environment() -> _Variables:
    """Returns a copy of the environment, which is the same copy for as long as nothing changes."""
    global _last_environment
    # Decoding every variable, as `dict(os.environ)` does, costs more than all the other reads.
    if (variables := getattr(os.environ, "_data", os.environ)) != _last_environment:
        _last_environment = dict(variables)
    return _last_environment


def _set_environment(saved: _Variables) -> None:
    environment.set_variables(_decoded(saved))


def _decoded(variables: _Variables) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _kept(before: _Variables, after: _Variables) -> _Variables:
    """Adds to `before` the variables that torch or pytest has set since, and still needs."""
    old, new = _decoded(before), _decoded(after)
    names = {_SET_BY_PYTEST, *(name for name in _SET_BY_TORCH if name not in old)}
    # Inductor picks a folder for its cache if none is given, and otherwise makes the path absolute.
    given, cache = old.get(_INDUCTOR_CACHE), new.get(_INDUCTOR_CACHE, "")
    if "torchinductor_" in cache if given is None else cache in (given, os.path.abspath(given)):
        names.add(_INDUCTOR_CACHE)
        if _TRITON_CACHE not in old and new.get(_TRITON_CACHE, "").startswith(cache + os.sep):
            names.add(_TRITON_CACHE)
    return {
        **{name: value for name, value in before.items() if os.fsdecode(name) not in names},
        **{name: value for name, value in after.items() if os.fsdecode(name) in names},
    }


def _excused(before: _Variables, after: _Variables) -> _Variables:
    """Adds the folder that inductor chose for triton inside a cache that has since been left."""
    return before | {
        name: value
        for name, value in after.items()
        if name not in before
        and os.fsdecode(name) == _TRITON_CACHE
        and re.search(r"[\\/]triton[\\/]\d+$", os.fsdecode(value))
    }
