"""Lists the device types of this process: torch's own, and the types that were registered."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._base.module_files import ModuleFile
from .accelerators import Cuda, Mps, Xpu
from .cpu import Cpu
from .interface import Device

ACCELERATORS: list[Device] = [Cuda(), Xpu(), Mps()]
KNOWN: dict[str, Device] = {device.type: device for device in (Cpu(), *ACCELERATORS)}


@dataclass
class Registrations:
    is_open: bool = True
    """Whether a type may still be registered, which it may until the run has chosen its devices."""
    origins: dict[str, ModuleFile] = field(default_factory=dict)
    """This maps each type to the module whose import registered it, for children to import.

    A plugin's type needs no entry.
    """


registrations = Registrations()


def add(device: Device) -> None:
    ACCELERATORS.append(device)
    KNOWN[device.type] = device
