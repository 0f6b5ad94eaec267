"""The device types of this process: torch's own, and those that were registered."""

from __future__ import annotations

from dataclasses import dataclass, field

from .accelerators import Cuda, Mps, Xpu
from .cpu import Cpu
from .interface import Device

ACCELERATORS: list[Device] = [Cuda(), Xpu(), Mps()]
KNOWN: dict[str, Device] = {device.type: device for device in (Cpu(), *ACCELERATORS)}


@dataclass
class Registrations:
    is_open: bool = True
    """Until the run has chosen its devices."""
    origins: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By type, the name and file of the module whose import registered it. Plugins need none."""


registrations = Registrations()


def add(device: Device) -> None:
    ACCELERATORS.append(device)
    KNOWN[device.type] = device
