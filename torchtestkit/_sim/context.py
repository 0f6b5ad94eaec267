"""Holds what a CUDA context would: the current device, and the error that has ruined it."""

from __future__ import annotations

import os
import unittest
from dataclasses import dataclass
from typing import Any

import torch

from . import guard
from .dispatcher import untraced

TYPE = "sim"
COUNT = 2
COMPILE_BACKEND = "aot_eager"

DEVICES = [torch.device("privateuseone", index) for index in range(COUNT)]
"""These devices are spelt as torch knows them before sim is installed."""
INDICES = {device: index for index, device in enumerate(DEVICES)}

DeviceLike = torch.device | str | int | None


class Unsupported(unittest.SkipTest):
    """Skips a test that meets a limit of sim. It is no `RuntimeError`, which a test may expect."""

    def __init__(self, what: str) -> None:
        super().__init__(f"sim does not simulate {what}")


@dataclass
class State:
    current: int = 0
    initialised: bool = False
    in_bad_fork: bool = False
    fault: str | None = None
    """This describes the first device-side assert. Nothing clears it."""
    fault_seen: bool = False


state = State()


def install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    state.in_bad_fork = state.initialised


def index_of(device: DeviceLike) -> int:
    if isinstance(device, str | torch.device):
        device = torch.device(device)
        if device.type != TYPE:
            raise ValueError(f"Expected a sim device, but got: {device}")
        device = device.index
    if device is None:
        return state.current
    if not 0 <= device < COUNT:
        raise torch.AcceleratorError(f"sim error: invalid device ordinal {device}")
    return device


def with_index(value: object) -> Any:
    """Gives a bare `sim` device the current index, and returns any other value unchanged."""
    if isinstance(value, torch.device) and value.type == TYPE:
        return DEVICES[index_of(value)]
    return value


def launch() -> None:
    """Initialises the device, or raises if it is unusable. All work on the device begins here."""
    if state.in_bad_fork:
        raise RuntimeError(
            "Cannot re-initialize sim in forked subprocess. As with CUDA, a process that has used "
            "the device must start others with the 'spawn' method."
        )
    state.initialised = True
    guard.raise_caught()
    if state.fault_seen:
        wait()


@untraced
def wait() -> None:
    """Raises a pending device-side assert. sim calls this wherever a host would wait for a GPU."""
    if state.fault is not None:
        state.fault_seen = True
        raise torch.AcceleratorError(
            f"sim error: device-side assert triggered\n{state.fault}\n"
            "As on CUDA, this is reported at a later call, and the device stays unusable."
        ) from None
