"""Holds what a CUDA context would: the current device, and the error that has ruined it."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from typing import Any

import torch

from . import guard
from .dispatcher import untraced

TYPE = "sim"
"""This is the name that the simulator answers to. `install` may change it to "cuda"."""
FEWEST, MOST = 2, 8

DEVICES = [torch.device("privateuseone", index) for index in range(MOST)]
"""These devices are spelt as torch knows them before sim is installed."""
INDICES = {device: index for index, device in enumerate(DEVICES)}

DeviceLike = torch.device | str | int | None


@dataclass
class State:
    count: int = FEWEST
    initialised: bool = False
    in_bad_fork: bool = False
    fault: str | None = None
    """This describes the first device-side assert. Nothing clears it."""
    fault_seen: bool = False


class _OfThisThread(threading.local):
    current = 0
    """This is the index of the current device."""


state = State()
thread = _OfThisThread()


def install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    if (ranks := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():  # torchrun sets this.
        state.count = count_for(int(ranks))


def _after_fork() -> None:
    state.in_bad_fork = state.initialised


def count_for(ranks: int) -> int:
    """Returns how many devices one of so many `ranks` has."""
    return max(FEWEST, min(ranks, MOST))


def label() -> str:
    """Returns the name of the device type as torch's messages spell it."""
    return "CUDA" if TYPE == "cuda" else TYPE


def index_of(device: DeviceLike) -> int:
    if isinstance(device, str | torch.device):
        device = torch.device(device)
        if device.type != TYPE:
            raise ValueError(f"Expected a {TYPE} device, but got: {device}")
        device = device.index
    elif isinstance(device, torch.cuda.device):
        device = device.idx
    if device is None or device < 0:
        return thread.current
    if device >= state.count:
        raise torch.AcceleratorError(f"{label()} error: invalid device ordinal {device}")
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
            f"Cannot re-initialize {label()} in forked subprocess. As with a GPU, a process that "
            "has used the device must start others with the 'spawn' start method."
        )
    state.initialised = True
    guard.raise_caught()
    if state.fault_seen:
        raise_fault()


@untraced
def raise_fault() -> None:
    """Raises a pending device-side assert. sim calls this wherever a host would wait for a GPU."""
    if state.fault is not None:
        state.fault_seen = True
        raise torch.AcceleratorError(
            f"{label()} error: device-side assert triggered\n{state.fault}\n"
            "As on a GPU, this is reported at a later call, and the device stays unusable."
        ) from None
