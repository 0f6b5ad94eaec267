"""Runs collectives on sim tensors: as gloo, and as NCCL when the simulator answers to "cuda"."""

from __future__ import annotations

from .. import context
from . import collectives, flights, functional, nccl


def install() -> None:
    if context.TYPE == "cuda":
        nccl.install()
    flights.install()
    collectives.install()
    functional.install()
