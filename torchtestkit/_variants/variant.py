"""One way to run a test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import torch


@dataclass(frozen=True, slots=True)
class Variant:
    """What `self.variant` holds, and what a rule's `when=` is asked about."""

    params: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}), hash=False)
    """The values from `@parametrize`, by name."""
    device: str | None = None
    """The device type, such as `"cuda"`. `None` on a plain `TestCase`."""
    dtype: torch.dtype | None = None
    """`None` without `@dtypes`."""
    world_size: int | None = None
    """`None` outside a `MultiProcessTestCase`."""
    compiled: bool = False
