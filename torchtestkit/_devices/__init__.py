"""What tests run on: the known device types, and those that this run uses."""

from __future__ import annotations

import functools

from .. import _settings
from .._errors import UsageError, suggest
from .accelerators import Cuda, Mps, Xpu
from .cpu import Cpu
from .interface import Device

__all__ = ["ACCELERATORS", "KNOWN", "Device", "present_accelerators", "selected"]

ACCELERATORS: tuple[Device, ...] = (Cuda(), Xpu(), Mps())
KNOWN: dict[str, Device] = {device.type: device for device in (Cpu(), *ACCELERATORS)}


@functools.cache
def present_accelerators() -> tuple[Device, ...]:
    return tuple(device for device in ACCELERATORS if device.count())


def selected() -> tuple[str, ...]:
    """The types that `TORCHTESTKIT_DEVICES` names, or else all that are present."""
    present = ("cpu", *(device.type for device in present_accelerators()))
    named = _settings.current().devices
    for name in named:
        if name not in KNOWN:
            raise UsageError(
                f'TORCHTESTKIT_DEVICES got "{name}", which names no device type. '
                + suggest(name, KNOWN)
            )
        if name not in present:
            raise UsageError(
                f"TORCHTESTKIT_DEVICES asks for {name}, but torch finds no such device. "
                f"Present: {', '.join(present)}."
            )
    return tuple(named) or present
