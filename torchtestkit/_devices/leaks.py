"""Tells device memory that has leaked from garbage and from libraries' workspaces."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Sequence

from .. import _devices

NOT_COUNTED = "has no allocator count, and the size of the process would only be a guess"

_PAUSES = (0.0, 0.05, 0.5)  # A communicator's thread lets go of its tensors a little later.

_known_clean: dict[str, int] = {}
"""This maps each device type to its latest count of bytes that is known to include no garbage."""


def counting(device_type: str | None = None) -> list[_devices.Device]:
    """Returns the accelerators that count their allocations, of one type or of all types."""
    return [
        device
        for device in _devices.present_accelerators()
        if device_type in (None, device.type) and device.allocated() is not None
    ]


class Baseline:
    def __init__(self, devices: Sequence[_devices.Device]) -> None:
        self._devices = devices
        self._before = self._allocated()
        # Older garbage that happened to be collected later would hide a leak of its size.
        if any(size > _known_clean.get(kind, 0) for kind, size in self._before.items()):
            gc.collect()
            self._before = self._allocated()
        _known_clean.update(self._before)

    def leaked(self, let_go: Callable[[], object] = lambda: None) -> str | None:
        """Returns what has leaked, as in `4,096 bytes on cuda`, or `None`.

        `let_go` is called only if memory has grown.
        """
        grown = self._grown()
        for pause in _PAUSES:
            if grown:
                let_go()
                time.sleep(pause)
                gc.collect()
                grown = self._grown()
        return ", ".join(f"{size:,} bytes on {kind}" for kind, size in grown.items()) or None

    def _grown(self) -> dict[str, int]:
        growth = {kind: size - self._before[kind] for kind, size in self._allocated().items()}
        return {kind: size for kind, size in growth.items() if size > 0}

    def _allocated(self) -> dict[str, int]:
        for device in self._devices:
            if device.is_initialized():
                device.release_workspaces()
        return {device.type: device.allocated() or 0 for device in self._devices}
