"""Loads the device types that installed packages offer, each only for a run that may use it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from importlib.metadata import EntryPoint

from .. import _settings
from .._base import entry_points
from .._base.errors import UsageError
from .registry import KNOWN, registrations

GROUP = "torchtestkit.devices"

# sim is not in the package's metadata, so that a checkout which was never installed has sim too.
_SIM = EntryPoint("sim", "torchtestkit._sim.device:register_sim", GROUP)
_SIMULATED_CUDA = EntryPoint("cuda", "torchtestkit._sim.device:register_cuda", GROUP)


@functools.cache
def offered() -> dict[str, EntryPoint]:
    """Returns the plugins' entry points by device type, which is each entry point's name."""
    return {entry.name: entry for entry in (*entry_points.in_group(GROUP), _SIM)}


def load(named: Sequence[str]) -> None:
    """Loads the `named` plugins or, if none is named, every plugin but the simulated device."""
    if _settings.current().simulate == "cuda" and not KNOWN["cuda"].is_simulated:
        _SIMULATED_CUDA.load()()
    for name, entry in offered().items():
        is_wanted = name in named if named else entry is not _SIM
        if is_wanted and name not in KNOWN and (problem := _try(name)) is not None:
            raise UsageError(str(problem)) from problem.__cause__


@functools.cache
def _try(name: str) -> UsageError | None:
    """Loads one plugin, and returns its error if it fails.

    The answer is cached, because every test module asks, and a second attempt could fail on what
    the first attempt left behind.
    """
    entry = offered()[name]
    try:
        entry.load()()
    except Exception as error:
        if entry is _SIM and isinstance(error, UsageError):
            return error
        problem = _broken(entry, f"raised {type(error).__name__}: {error}")
        problem.__cause__ = error
        KNOWN.pop(name, None)
        return problem
    registrations.origins.pop(name, None)
    return None if name in KNOWN else _broken(entry, f'did not call register_device("{name}")')


def _broken(entry: EntryPoint, how: str) -> UsageError:
    return UsageError(
        f"The device plugin {entry_points.describe(entry)} {how.rstrip('.')}. "
        "To run without it, name the other devices, as in TORCHTESTKIT_DEVICES=cpu."
    )
