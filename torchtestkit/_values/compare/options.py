"""Says how strict a comparison is: its tolerances, and which attributes must match."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from ..._base.errors import UsageError

Bounds = tuple[float, float]
"""`(atol, rtol)`: values match if `|actual - expected| <= atol + rtol * |expected|`."""

EXACT: Bounds = (0.0, 0.0)

# The table in the documentation of `torch.testing.assert_close`. Other dtypes are exact.
DEFAULT_BOUNDS: dict[torch.dtype, Bounds] = {
    torch.float16: (1e-5, 1e-3),
    torch.bfloat16: (1e-5, 1.6e-2),
    torch.float32: (1e-5, 1.3e-6),
    torch.float64: (1e-7, 1e-7),
    torch.complex32: (1e-5, 1e-3),
    torch.complex64: (1e-5, 1.3e-6),
    torch.complex128: (1e-7, 1e-7),
}


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


@dataclass(frozen=True)
class Options:
    """The arguments of an assertion, with what the test's marks and device add to them."""

    atol: float | None = None
    rtol: float | None = None
    equal_nan: bool = False
    exact_dtype: bool = True
    exact_device: bool = False
    values_only: bool = False
    """Layouts may differ, and a meta tensor is not known to differ from anything."""
    override: tuple[float | None, float | None] | None = None
    """The `(atol, rtol)` of a `@tolerance` mark."""
    defaults: Mapping[torch.dtype, Bounds] | None = None
    """A device's own default bounds, for the dtypes where they are not torch's."""
    by_registered_function: Callable[[object, object], str | bool | None] | None = None
    """Asks the test's `addTypeEqualityFunc`: `True` passes, a text fails, and `None` defers."""
    has_allowance: bool = False
    """Whether the caller will excuse some of the mismatches, as `assertMostlyEqual` does."""
    strict: bool = False
    """Whether Python's numbers and containers must match as for `==`, outside objects too."""
    keeps_identity: bool = False
    """Whether an object with no tensors of its own, or a tensor that is a key, is only itself.

    A caller that compares a value with a copy of it leaves this off.
    """

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            try:
                valid = value is None or bool(value >= 0)
            except (TypeError, RuntimeError):
                valid = False
            if not valid:
                raise UsageError(f"{name}={value!r} is no tolerance. Write a number from 0 up.")

    @property
    def is_explicit(self) -> bool:
        return self.atol is not None or self.rtol is not None

    @property
    def is_lenient(self) -> bool:
        """Says whether the test asked for more room than the defaults give."""
        given = (self.atol, self.rtol) if self.is_explicit else self.override or ()
        return any(given) or self.equal_nan or self.has_allowance

    def bounds(self, *dtypes: torch.dtype) -> Bounds:
        """Returns the loosest defaults among `dtypes`, unless the call or a mark replaces them."""
        table = {**DEFAULT_BOUNDS, **self.defaults} if self.defaults else DEFAULT_BOUNDS
        defaults = [table.get(dtype, EXACT) for dtype in dtypes]
        default_atol, default_rtol = map(max, zip(*defaults, strict=True))
        by_mark = not self.is_explicit and all(map(is_inexact, dtypes))
        atol, rtol = self.override if by_mark and self.override else (self.atol, self.rtol)
        return (
            default_atol if atol is None else float(atol),
            default_rtol if rtol is None else float(rtol),
        )
