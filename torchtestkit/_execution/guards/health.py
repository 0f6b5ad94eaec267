"""Blames a dead device on the test that killed it.

A device-side assert is asynchronous and sticky: left alone, it fails some later test, and then
every test after that one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ... import _devices
from ..._outcomes.events import DeadDevice
from ..._variants.case import Case

_is_excused = False


@contextmanager
def check_devices(case: Case) -> Iterator[None]:
    yield
    check()


def excuse() -> None:
    """For a process that ends with its test, which expected the device to die."""
    global _is_excused
    _is_excused = True


def is_usable() -> bool:
    try:
        check()
    except DeadDevice:
        return False
    return True


def check() -> None:
    for device in _devices.ACCELERATORS:
        if device.is_initialized() and not _is_excused:
            try:
                device.synchronize()
            except Exception as error:
                raise DeadDevice(
                    f"The {device.type} device is unusable after this test: "
                    f"synchronize() raised {type(error).__name__}: {error}"
                ) from None
