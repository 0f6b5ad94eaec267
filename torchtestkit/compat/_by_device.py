"""Defines the decorators from which `common_device_type` makes its families of decorators."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from .. import _devices
from .._base.errors import UsageError
from .._variants import arguments
from .._variants.wrapping import Decorator, Test, preceded
from . import _rules
from ._device_types import Types, device_types, is_among
from ._translation import TakesAllDevices


def skip_on(
    device_type: Types, reason: str, when: Callable[[], object] = lambda: True
) -> Decorator:
    """Skips a test on `device_type` if `when()` is true. With no type, every device is meant."""
    types = device_types(device_type, "A skip")
    return _rules.skip_devices(reason, lambda kind: (not types or is_among(kind, types)) and when())


def skipIf(dep: object, reason: str, device_type: Types = None) -> Decorator:
    """Skips a test if `dep` is true. A string names the test's attribute that holds the boolean."""
    if not isinstance(dep, str):
        return skip_on(device_type, reason, lambda: dep)
    types = device_types(device_type, "A skip")

    def check(args: tuple[Any, ...], kwargs: object) -> None:
        if (not types or is_among(args[0].device_type, types)) and getattr(args[0], dep, True):
            raise unittest.SkipTest(reason)

    return lambda test: preceded(test, check)


def onlyOn(device_type: str | Iterable[str]) -> Decorator:
    types = device_types(device_type, "@onlyOn")
    reason = f"runs on {', '.join(types)} alone"
    return _rules.skip_devices(reason, lambda kind: not is_among(kind, types))


def expectedFailure(device_type: Types, dtype: torch.dtype | None = None) -> Decorator:
    return _rules.xfail_on(device_types(device_type, "@expectedFailure"), dtype)


def deviceCountAtLeast(num_required_devices: int) -> Decorator:
    """Skips a test on a machine with too few devices. The test takes the list `devices`."""
    skip = _rules.skip_devices(
        f"needs {num_required_devices} devices",
        lambda kind: _devices.KNOWN[kind].count() < num_required_devices,
    )
    return lambda test: TakesAllDevices()(skip(test))


def largeTensorTest(size: Any, device: Any = None, inductor: bool = False) -> Decorator:
    """Skips a test unless the device has `size` free.

    `size` is a number of bytes, a string such as `"8GB"`, or a function of the test's arguments.
    """
    if isinstance(size, str):
        size = arguments.size_in_bytes(size.upper().replace("GB", "GiB"))

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        needed = size(*args, **kwargs) if callable(size) else size
        kind = torch.device(device or _rules.variant_of(args).device or args[0].device).type
        known = _devices.KNOWN.get(kind)
        if known is None or not known.count() or (known.free_memory() or 0) < needed:
            raise unittest.SkipTest(f"needs {needed / 2**30:.1f} GiB of free {kind} memory")

    def decorate(test: Test) -> Test:
        return preceded(test, check)

    return decorate


def with_flags_off(backend: Any, test: Test) -> Test:
    """Runs `test` with one of `torch.backends` turned off."""

    @functools.wraps(test)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with backend.flags(enabled=False) if backend.is_available() else nullcontext():
            return test(*args, **kwargs)

    return wrapper


class tol(NamedTuple):
    atol: float
    rtol: float


def precisionOverride(d: Mapping[torch.dtype, float]) -> Decorator:
    """Sets `self.precision` in the variants of each dtype."""
    _check_table("@precisionOverride", d, int | float, "1e-2")
    return _rules.Floors(("precision",), {dtype: (atol,) for dtype, atol in d.items()})


def toleranceOverride(d: Mapping[torch.dtype, tol]) -> Decorator:
    """Sets `self.precision` and `self.rel_tol` in the variants of each dtype."""
    _check_table("@toleranceOverride", d, tuple, "tol(atol=1e-2, rtol=0)")
    return _rules.Floors(("precision", "rel_tol"), d)


def _check_table(name: str, table: object, kind: Any, example: str) -> None:
    if not isinstance(table, Mapping) or not all(
        isinstance(dtype, torch.dtype) and isinstance(value, kind) for dtype, value in table.items()
    ):
        raise UsageError(f"{name} got {table!r}. Write {name}({{torch.float16: {example}}}).")
