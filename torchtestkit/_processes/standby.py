"""Keeps a warm process for the ranks of a runner that is itself a fork of a warm process.

It is forked before any of the project's code has run, which is too early to know if it is needed.
"""

from __future__ import annotations

import os
from typing import IO

from . import control
from .remote import WarmProcess
from .runner_fork import Fork
from .surroundings import Surroundings

was_wanted = False
"""Whether this runner has asked for a warm process. If not, the next runner makes none ahead."""
imported_by_ranks: dict[str, None] = {}
"""The ranks of this runner have had to import these parts of torch."""

_kept: list[tuple[WarmProcess, Surroundings]] = []


def make(surroundings: Surroundings) -> None:
    _kept.append((WarmProcess(surroundings, start=_fork), surroundings))


def take() -> tuple[WarmProcess, Surroundings] | None:
    """Returns the process, and the surroundings in which it imported torch, or `None`."""
    global was_wanted
    was_wanted = True
    return _kept.pop() if _kept else None


def _fork(module: str, arguments: list[object], output: IO[bytes]) -> Fork:
    def prepare() -> list[object]:
        for number in (1, 2):
            os.dup2(output.fileno(), number)
        return arguments

    return Fork(control.start_fork(module, prepare))
