"""Makes the host wait for the device, and reports that if the sync debug mode asks for it."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from .. import context
from . import lanes, pinned
from .timelines import HOST, Clock

MODES = ("default", "warn", "error")
debug_mode = 0
"""This is an index into `MODES`."""
refused: tuple[str, int] | None = None
"""These are the file and line of the latest wait that the debug mode has refused."""

other_work: list[Callable[[int], list[Clock]]] = []
"""Each function returns the ends of a device's work that is on no stream, such as NCCL's."""


def wait_for_stream(index: int) -> None:
    wait_for(lanes.current(index).now())


def wait_for_device(index: int) -> None:
    streams = [lane.now() for lane in lanes.made if lane.index == index]
    wait_for(*streams, *(moment for ends in other_work for moment in ends(index)))


def wait_for(*moments: Clock) -> None:
    global refused
    if debug_mode:
        text = f"called a synchronizing {context.label()} operation"
        if MODES[debug_mode] == "error":
            wait = HOST.launch("a wait")
            refused = wait.file, wait.line
            raise RuntimeError(text)
        warnings.warn(text, stacklevel=2)
    context.raise_fault()
    learn(*moments)


def learn(*moments: Clock) -> None:
    """Notes that the host knows these moments to be past, as when a query has said so."""
    for moment in moments:
        HOST.wait_for(moment)
    pinned.release()


def settle() -> None:
    """Lets all work on streams end, so that no test is blamed for what an earlier one left."""
    for lane in lanes.made:
        HOST.wait_for(lane.now())
    pinned.release(checks=False)
