"""Finds out whether a device still works.

A device-side assert is asynchronous and sticky: left alone, it fails some later test, and then
every test after that. Waiting for the device brings the error out at once.
"""

from __future__ import annotations

from .. import _devices
from .._outcomes.events import DeadDevice
from .._outcomes.tracebacks import add_note

_is_excused = False


def check() -> None:
    """Waits for each accelerator that this process has used, and raises what a kernel left.

    That is `DeadDevice`, unless the device has recovered, as MPS does once it has raised an error.
    """
    for device in _devices.ACCELERATORS:
        if device.is_initialized() and not _is_excused:
            try:
                device.synchronize()
            except Exception as error:
                if _has_recovered(device):
                    add_note(error, f"The {device.type} device reported this error late.")
                    raise
                raise DeadDevice(
                    f"The {device.type} device is unusable after this test: "
                    f"synchronize() raised {type(error).__name__}: {error}"
                ) from None


def _has_recovered(device: _devices.Device) -> bool:
    try:
        device.synchronize()
    except Exception:
        return False
    return True


def is_usable() -> bool:
    """Whether later tests can run. Call it only after a failure, since it drops a late error."""
    try:
        check()
    except Exception as error:
        return not isinstance(error, DeadDevice)
    return True


def excuse() -> None:
    """Ends all checks in a child process whose one test expected the device to die."""
    global _is_excused
    _is_excused = True
