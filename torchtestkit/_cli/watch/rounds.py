"""Runs one round of `watch`, under `unittest` or under pytest, with the last failures first."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Protocol

from ..._outcomes import crashes
from ..._processes import janitor
from ..._processes.runners.pool import Runners
from ..._unittest.run_command import command, starting
from ..._unittest.run_command.last_run import LastRun
from ..._unittest.run_command.restarts import Cancelled

_POLL = 0.01


class Rounds(Protocol):
    held: Sequence[str]
    """The warm process imports these modules before the first round."""

    def run(self, runners: Runners, is_cancelled: Callable[[], bool]) -> int:
        """Returns the round's exit status, or raises `Cancelled`."""


class OfUnittest:
    held: Sequence[str] = starting.HELD

    def __init__(self, arguments: list[str], jobs: int) -> None:
        self._arguments, self._jobs = arguments, jobs

    def run(self, runners: Runners, is_cancelled: Callable[[], bool]) -> int:
        first = (LastRun.load() or LastRun()).failed
        return command.run(
            command.Request(
                self._arguments,
                jobs=self._jobs,
                first=first,
                runners=runners,
                is_cancelled=is_cancelled,
            )
        )


class OfPytest:
    _ROUND = f"{__package__}.pytest_round"
    held: Sequence[str] = (_ROUND, "torchtestkit.pytest_plugin._running", *starting.HELD)

    def __init__(self, arguments: list[str]) -> None:
        self._arguments, folder = arguments, janitor.lasting_folder()
        self._failed, self._unfinished = folder / "failed", folder / "unfinished"

    def run(self, runners: Runners, is_cancelled: Callable[[], bool]) -> int:
        self._unfinished.write_bytes(b"in this round")
        files = str(self._failed), str(self._unfinished)
        runner = runners.start(self._ROUND, [self._arguments, *files], {})
        try:
            while not is_cancelled():
                try:
                    status = runner.wait(_POLL)
                except subprocess.TimeoutExpired:
                    continue
                if not self._unfinished.exists():
                    return status
                when = os.fsdecode(self._unfinished.read_bytes())
                print(f"\n{crashes.describe('pytest', status, when)}", file=sys.stderr)
                return 1  # A test may have ended the process with status 0.
            raise Cancelled
        finally:
            runner.kill()
