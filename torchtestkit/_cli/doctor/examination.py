"""Tries the promises on each device, a few probes at a time, and yields the findings in order."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from ... import _devices
from ..._base.errors import UsageError, suggest
from ..._ci.journal.records import shortened
from ..._devices import Device
from ..._processes import control, janitor
from .probing import Prober, Seen
from .promises import PROMISES, Broken, Promise

_MOST_AT_ONCE = 4  # Each probe holds a context on the GPU, of some hundred megabytes.


@dataclass(frozen=True)
class Finding:
    device: str
    simulated: bool
    promise: str
    status: Literal["ok", "failed", "not tried"]
    seen: str
    """This says what was seen, or why the promise was not tried."""
    advice: str | None = None
    output: str | None = None
    """For a broken promise, this is all that its probe printed."""


def chosen(names: Sequence[str]) -> list[Promise]:
    known = [promise.name for promise in PROMISES]
    for name in names:
        if name not in known:
            raise UsageError(f'"{name}" names no promise. {suggest(name, known)}')
    return [promise for promise in PROMISES if promise.name in names or not names]


def examine(promises: Sequence[Promise], devices: Sequence[str]) -> Generator[Finding, None, None]:
    plan = [(_devices.KNOWN[name], promise) for name in devices for promise in promises]
    # Several promises may share one run of a probe.
    runs = dict.fromkeys((p.probe, device.type) for device, p in plan if not p.why_not(device))
    at_once = min(_MOST_AT_ONCE, control.cores() + 1)
    with janitor.temporary_folder() as folder, ThreadPoolExecutor(at_once) as pool:
        prober = Prober(folder)
        try:
            futures = {run: pool.submit(prober.run, *run) for run in runs}
            for device, promise in plan:
                future = futures.get((promise.probe, device.type))
                if (reason := promise.why_not(device)) or future is None:
                    yield Finding(*_about(device, promise), "not tried", str(reason))
                else:
                    yield _judged(promise, device, future.result())
        finally:
            prober.is_stopped = True
            pool.shutdown(cancel_futures=True)


def _judged(promise: Promise, device: Device, seen: Seen) -> Finding:
    try:
        return Finding(*_about(device, promise), "ok", promise.judge(seen, device))
    except Broken as broken:
        details = str(broken), promise.advice, shortened(seen.output)
        return Finding(*_about(device, promise), "failed", *details)


def _about(device: Device, promise: Promise) -> tuple[str, bool, str]:
    return device.type, device.is_simulated, promise.name
