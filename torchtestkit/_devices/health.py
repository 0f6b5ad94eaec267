"""Finds out whether a device still works.

A device-side assert is asynchronous and sticky: left alone, it fails some later test, and then
every test after that. Waiting for the device brings the error out at once.
"""

from __future__ import annotations

from .. import _devices
from .._outcomes.events import DeadDevice

_is_excused = False


def check() -> None:
    """Waits for each accelerator that this process has used. Raises `DeadDevice` if one is dead."""
    for device in _devices.ACCELERATORS:
        if device.is_initialized() and not _is_excused:
            try:
                device.synchronize()
            except Exception as error:
                raise DeadDevice(
                    f"The {device.type} device is unusable after this test: "
                    f"synchronize() raised {type(error).__name__}: {error}"
                ) from None


def is_usable() -> bool:
    try:
        check()
    except DeadDevice:
        return False
    return True


def excuse() -> None:
    """Ends all checks in a child process whose one test expected the device to die."""
    global _is_excused
    _is_excused = True
