"""Draws dtypes, and checks the dtypes and devices that other strategies are given."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from hypothesis import strategies as st

from .. import _devices, _settings
from .._base.errors import UsageError
from .._variants import arguments
from .._variants.dtype_groups import ALL_DTYPES, FLOAT8

_DRAWABLE = (*ALL_DTYPES, *FLOAT8, torch.uint16, torch.uint32, torch.uint64)


def dtypes(
    *among: torch.dtype | Iterable[torch.dtype], device: str | torch.device | None = None
) -> st.SearchStrategy[torch.dtype]:
    """Returns a strategy for dtypes, which shrinks to float32 or else to the first dtype.

    Args:
        among: The dtypes, or groups of dtypes, to draw from. The default is `ALL_DTYPES`.
        device: If given, the dtypes that this device does not support are left out.

    Example:
        @given(dtypes(FLOATING, torch.int64))
        def test_zeros(self, dtype):
            self.assertEqual(torch.zeros(2, dtype=dtype).count_nonzero().item(), 0)
    """
    try:
        listed = arguments.each(arguments.dtype, among or ALL_DTYPES)
    except UsageError as error:
        raise UsageError(f"dtypes() {error}") from None
    if not listed:
        raise UsageError("dtypes() got an empty group. Write dtypes(FLOATING), or dtypes().")
    drawn = st.sampled_from(sorted(listed, key=lambda dtype: dtype != torch.float32))
    known = None if device is None else _devices.KNOWN.get(checked_device(device).type)
    # The filter asks the device when a test runs. Asking now could initialise it during collection.
    return drawn if known is None else drawn.filter(known.supports)


def checked_dtype(dtype: object) -> torch.dtype:
    if isinstance(dtype, torch.dtype) and dtype in _DRAWABLE:
        return dtype
    if isinstance(dtype, torch.dtype):
        raise UsageError(f"tensors() cannot draw {dtype}. Draw another dtype, and convert it.")
    raise UsageError(
        f"tensors() got dtype={dtype!r}. Write dtype=torch.float32, or dtype=dtypes(FLOATING) "
        "with the dtypes of torchtestkit.strategies."
    )


def checked_device(device: object) -> torch.device:
    if isinstance(device, str) and device.partition(":")[0] in _settings.current().devices:
        _devices.selected()  # A decorator runs before its class has installed `sim`.
    try:
        if isinstance(device, str | torch.device):
            return torch.device(device)
    except RuntimeError:
        pass
    raise UsageError(f'device={device!r} names no device. Write device="cpu", or the test\'s own.')
