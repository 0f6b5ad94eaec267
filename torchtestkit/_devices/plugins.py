"""Device types that installed packages offer. Each is imported only for a run that may use it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from importlib.metadata import EntryPoint

from .._base import entry_points
from .._base.errors import UsageError
from .registry import KNOWN, registrations

GROUP = "torchtestkit.devices"

# Not in the package's metadata, so that a checkout which was never installed has it too.
_SIM = EntryPoint("sim", "torchtestkit._sim:register", GROUP)


@functools.cache
def offered() -> dict[str, EntryPoint]:
    """By the device type, which is the entry point's name."""
    return {entry.name: entry for entry in (*entry_points.in_group(GROUP), _SIM)}


def load(named: Sequence[str]) -> None:
    """Those that a switch names or, with no switch, all that may be real devices."""
    for name, entry in offered().items():
        is_wanted = name in named if named else entry is not _SIM
        if is_wanted and name not in KNOWN and (problem := _try(name)) is not None:
            raise UsageError(str(problem)) from problem.__cause__


@functools.cache
def _try(name: str) -> UsageError | None:
    """Once: every test module asks, and a second attempt could fail for what the first left."""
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
