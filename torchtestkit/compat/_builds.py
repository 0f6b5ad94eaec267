"""Holds facts about this build of torch and its GPU. The functions here may initialise the GPU."""

from __future__ import annotations

import re

import torch

from .. import _devices

HAS_CUDA = _devices.KNOWN["cuda"].count() > 0  # `is_available()` would rule out forking ranks.
IS_ROCM = torch.version.hip is not None


def release(text: str | None) -> tuple[int, ...]:
    """Returns `(12, 4)` for `"12.4"`, and an empty tuple for a toolkit that the build lacks."""
    found = re.match(r"\d+(\.\d+)*", text or "")
    return tuple(map(int, found[0].split("."))) if found else ()


def capability() -> tuple[int, ...]:
    return torch.cuda.get_device_capability() if HAS_CUDA else ()


def is_amd(*families: str) -> bool:
    return (
        IS_ROCM
        and HAS_CUDA
        and torch.cuda.get_device_properties(0).gcnArchName.startswith(families)
    )


def cudnn_version() -> int | None:
    return torch.backends.cudnn.version() if HAS_CUDA and torch.backends.cudnn.enabled else None
