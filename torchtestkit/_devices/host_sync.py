"""Fails a block in which the host waits for a device, by way of torch's sync debug mode."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .._base.paths import short_path
from .._outcomes.tracebacks import users_entries
from .interface import Device


def can_be_seen(device: Device) -> bool:
    return hasattr(getattr(torch, device.type), "set_sync_debug_mode")


@contextmanager
def refused(device: Device, failure: type[BaseException]) -> Iterator[None]:
    """Raises `failure` with the traceback of the call that would have waited."""
    module = getattr(torch, device.type)
    before = module.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        module.set_sync_debug_mode("error")
    earlier = device.latest_refused_wait()
    try:
        yield
    except RuntimeError as error:
        if not re.search(r"called a synchronizing \w+ operation", str(error)):
            raise
        text = f"The host waits for {device.type}{_place(error)}, inside assertNoHostSync()."
        raise failure(text).with_traceback(error.__traceback__) from None
    else:
        if (wait := device.latest_refused_wait()) is not None and wait is not earlier:
            raise failure(
                f"The host waits for {device.type} at {short_path(wait[0])}:{wait[1]}, inside "
                "assertNoHostSync(). The error was caught, or was in another thread."
            )
    finally:
        module.set_sync_debug_mode(before)


def _place(error: BaseException) -> str:
    """Names the innermost line that is not torch's own."""
    for entry in reversed(users_entries(error.__traceback__)):
        if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] != "torch":
            return f" at {short_path(entry.tb_frame.f_code.co_filename)}:{entry.tb_lineno}"
    return ""
