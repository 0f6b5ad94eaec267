"""Runs one round of `watch`, under `unittest` or under pytest, with the last failures first."""

from __future__ import annotations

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
        self._arguments, self._failed = arguments, janitor.lasting_folder() / "failed"

    def run(self, runners: Runners, is_cancelled: Callable[[], bool]) -> int:
        runner = runners.start(self._ROUND, [self._arguments, str(self._failed)], {})
        try:
            while not is_cancelled():
                try:
                    status = runner.wait(_POLL)
                except subprocess.TimeoutExpired:
                    continue
                if status < 0:
                    print(
                        f"\n{crashes.describe('pytest', status, 'in this round')}", file=sys.stderr
                    )
                return status
            raise Cancelled
        finally:
            runner.kill()
