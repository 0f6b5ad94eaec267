"""All that the kit needs to know about a type of device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import torch

from .._variants.rules import Rule


class Device(ABC):
    """The defaults describe a synchronous device that has one index and every dtype."""

    type: str
    backend: str | None = None
    """The collective backend of its ranks, if it has one."""
    one_per_rank = False
    """Whether that backend needs a device of its own for each rank."""
    compile_backend: str | None = None
    """Replaces inductor on this device."""
    tolerances: Mapping[torch.dtype, tuple[float, float]] = MappingProxyType({})
    """The `(atol, rtol)` that replaces a dtype's default in this device's variants."""

    def rules_for(self, test: str) -> Sequence[Rule]:
        """What the device adds to the marks of `Class.test`, as it is named in the source."""
        return ()

    # These four initialise nothing, so they are safe during collection and before a fork.

    @abstractmethod
    def count(self) -> int:
        """How many there are on this machine."""

    def name(self, index: int = 0) -> str:
        """The string that tests pass as `device=`."""
        return self.type

    def is_initialized(self) -> bool:
        """Whether this process may have queued work on it."""
        return False

    def allocated(self) -> int | None:
        """Bytes that live tensors hold over all its indices, or `None` if nothing counts them."""
        return None

    # The rest may initialise the device.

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
        """Bytes that a test could allocate now, or `None` if that cannot be measured."""

    def current_index(self) -> int:
        return 0

    def set_index(self, index: int) -> None:  # noqa: B027
        """Makes one device the current one."""
