"""Lets only worker 0 print `unittest`'s output under torchrun, where all workers agree."""

from __future__ import annotations

import atexit
import os
import sys
import unittest
from typing import Any

from .._base.kit_class import case_of
from .._ranks.parent import torchrun

_muted: list[unittest.TestResult] = []


def leave_to_first_worker(result: Any) -> None:
    team = torchrun.team()
    if team is None or team.rank == 0 or result in _muted:
        return
    if hasattr(stream := getattr(result, "stream", None), "stream"):
        _muted.append(result)
        stream.stream = open(os.devnull, "w")  # type: ignore[union-attr]  # noqa: SIM115
        # Exit handlers run in reverse order, so this handler runs before the worker leaves its
        # team.
        atexit.register(_show_unshared, result, team.rank, os.getpid())


def _show_unshared(result: unittest.TestResult, rank: int, pid: int) -> None:
    """Prints the problems that worker 0 never hears of: those of fixtures and of non-kit tests."""
    for test, text in [*result.errors, *result.failures] if pid == os.getpid() else ():
        if case_of(getattr(test, "test_case", test)) is None:
            print(f"On torchrun's worker {rank}, {test}:\n{text}", file=sys.stderr)
