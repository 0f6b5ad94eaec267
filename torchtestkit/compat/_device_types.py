"""Reads device types as migrated tests spell them, and finds the accelerator that they expect."""

from __future__ import annotations

import re
from collections.abc import Iterable

import torch

from .. import _devices
from .._base.errors import UsageError, suggest

Types = str | Iterable[str] | None

# Tests name these types, though the kit runs on none of them without a plugin.
_FOREIGN = ("hpu", "lazy", "meta", "mtia", "npu", "privateuse1", "xla")


def device_types(given: Types, what: str) -> tuple[str, ...]:
    """Reads one name, several in one string, or a collection. `what` begins the error."""
    names = re.findall(r"[^,\s]+", given) if isinstance(given, str) else list(given or ())
    known = {*_devices.names(), *_FOREIGN, torch._C._get_privateuse1_backend_name()}
    for name in names:
        if name not in known:
            raise UsageError(
                f'{what} got "{name}", which names no device type. {suggest(name, known)}'
            )
    return tuple(names)


def is_among(device: str | None, types: Iterable[str]) -> bool:
    """Whether `device` is in `types`, where `privateuse1` means that slot's owner, such as sim."""
    slot = torch._C._get_privateuse1_backend_name()
    return any(device == (slot if name == "privateuse1" else name) for name in types)


def gpus() -> tuple[str, int]:
    """Returns the type and number of this machine's GPUs, or `("cpu", 0)`, initialising none."""
    for kind in ("cuda", "xpu"):
        if count := _devices.KNOWN[kind].count():
            return kind, count
    return "cpu", 0
