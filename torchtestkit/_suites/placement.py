"""Finds tensors on the wrong device without an accelerator, by running on `meta` in its place."""

from __future__ import annotations

import re
from collections.abc import Callable

_MIXED = re.compile(
    r"on the same device|not on the expected device|[Ee]xpected device|two different dev"
)


def raise_if_devices_mix(run_on_meta: Callable[[], object]) -> None:
    """Calls the function, and lets through only torch's error for tensors on two devices.

    Any other error shows nothing: `meta` tensors have no values, which right code may ask for.
    """
    try:
        run_on_meta()
    except Exception as error:
        if _MIXED.search(str(error)):
            raise
