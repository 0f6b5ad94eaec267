"""Defines `Device`, which holds all that the kit needs to know about a type of device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import torch

from .._variants.rules import Rule


class Device(ABC):
    """Describes a device type. By default it is synchronous, with one index and every dtype."""

    type: str
    backend: str | None = None
    """Ranks on this device use this collective backend. `None` means that there is no backend."""
    one_per_rank = False
    """Whether that backend needs a device of its own for each rank."""
    ships_with_torch = False
    """Whether torch itself knows this type, and which collective backends run on it."""
    reports_errors_once = False
    """Whether the device works again after an error in a kernel. On CUDA it never does."""
    is_simulated = False
    """Whether the kit imitates this device, so that its results say nothing of real hardware."""
    compile_backend: str | None = None
    """If set, this backend replaces inductor on this device."""
    tolerances: Mapping[torch.dtype, tuple[float, float]] = MappingProxyType({})
    """In this device's variants, each `(atol, rtol)` here replaces the default for its dtype."""

    def rules_for(self, test: str) -> Sequence[Rule]:
        """Returns the rules that the device adds to `test`, a source's name as `Class.test`."""
        return ()

    def count_for(self, ranks: int) -> int:
        """Returns how many devices each of so many `ranks` on this machine would see."""
        return self.count()

    def serve_ranks(self, ranks: int) -> None:  # noqa: B027
        """Tells the device that this process is one of so many `ranks` on this machine."""

    def latest_refused_wait(self) -> tuple[str, int] | None:
        """Returns the file and line of the latest wait that sync debug mode refused, if known."""
        return None

    # These four methods initialise nothing, so they are safe during collection and before a fork.

    @abstractmethod
    def count(self) -> int:
        """Returns how many devices of this type the machine has."""

    def name(self, index: int = 0) -> str:
        """Returns the string that tests pass as `device=`."""
        return self.type

    def is_initialized(self) -> bool:
        """Whether this process may have queued work on the device."""
        return False

    def allocated(self) -> int | None:
        """Returns the bytes that live tensors hold on all indices, or `None` if not counted."""
        return None

    # The remaining methods may initialise the device.

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all queued work. Raises if the device is dead."""

    def release_workspaces(self) -> None:  # noqa: B027
        """Frees what libraries keep between calls, which `allocated` counts as tensors."""

    def supports(self, dtype: torch.dtype) -> bool:
        return True

    def capability(self) -> tuple[int, ...] | None:
        return None

    @abstractmethod
    def free_memory(self) -> int | None:
        """Returns the bytes that a test could allocate now, or `None` if that is unknown."""

    def current_index(self) -> int:
        return 0

    def set_index(self, index: int) -> None:  # noqa: B027
        """Makes the device at `index` the current device."""
