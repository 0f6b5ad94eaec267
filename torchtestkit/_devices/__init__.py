"""Says what tests run on: the known device types, and the types that this run uses."""

from __future__ import annotations

import functools

from .. import _settings
from .._base.errors import UsageError, suggest
from . import plugins
from .interface import Device
from .registry import ACCELERATORS, KNOWN, registrations

__all__ = [
    "ACCELERATORS",
    "KNOWN",
    "Device",
    "names",
    "present_accelerators",
    "registrations",
    "selected",
]


def names() -> set[str]:
    """Returns the types that a mark or a switch may name, including those of unloaded plugins."""
    return {*KNOWN, *plugins.offered()}


@functools.cache
def present_accelerators() -> tuple[Device, ...]:
    plugins.load(_settings.current().devices)
    registrations.is_open = False
    return tuple(device for device in ACCELERATORS if device.count())


def selected() -> tuple[str, ...]:
    """Returns the types that `TORCHTESTKIT_DEVICES` names, or else all that are present."""
    present = ("cpu", *(device.type for device in present_accelerators()))
    named = _settings.current().devices
    for name in named:
        if name not in names():
            raise UsageError(
                f'TORCHTESTKIT_DEVICES got "{name}", which names no device type. '
                + suggest(name, names())
            )
        if name not in present:
            raise UsageError(
                f"TORCHTESTKIT_DEVICES asks for {name}, but torch finds no such device. "
                f"Present: {', '.join(present)}."
            )
    return tuple(named) or present
