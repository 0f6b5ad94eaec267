"""Defines `Variant`, which describes one way to run a test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import torch


@dataclass(frozen=True, slots=True)
class Variant:
    """Describes one way to run a test: its parameters, device, dtype, ranks and compilation.

    The kit makes the variants. A test finds its own in `self.variant`, and the kit passes a variant
    to each guard and to each rule's `when=`.

    Example:
        @skip("is too large", when=lambda variant: variant.params["size"] > 100)
        @parametrize("size", [1, 1000])
        def test_fill(self, size):
            self.assertEqual(self.variant.params, {"size": size})
    """

    params: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}), hash=False)
    """This maps each name from `@parametrize` to its value."""
    device: str | None = None
    """This is the device type, such as `"cuda"`, or `None` on a plain `TestCase`."""
    dtype: torch.dtype | None = None
    """This is the dtype from `@dtypes` or from a parameter named `dtype`, or else `None`."""
    world_size: int | None = None
    """This is the number of ranks, or `None` outside a `MultiProcessTestCase`."""
    compiled: bool = False
