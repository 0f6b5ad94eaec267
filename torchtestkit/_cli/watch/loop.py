"""Runs one round after another, and replaces the warm process when it would give stale results."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from ... import _settings
from ..._base.errors import UsageError
from ..._base.paths import short_path
from ..._processes.remote import ServerLost
from ..._processes.runners.pool import Runners
from ..._unittest.run_command.restarts import Cancelled
from .libraries import Libraries
from .rounds import Rounds
from .saves import Saves

_BETWEEN_LOOKS = 1.0  # The libraries are too many to watch, so they are looked at this often.


class Loop:
    def __init__(self, rounds: Rounds) -> None:
        self._rounds, self._saves, self._libraries = rounds, Saves(), Libraries()
        self._runners: Runners | None = None

    def for_ever(self) -> NoReturn:
        saved: Collection[str] = ()
        while True:
            self._round(saved)
            saved = self._wait()

    def close(self) -> None:
        if self._runners is not None:
            self._runners.close()
        self._runners = None

    def _round(self, saved: Collection[str]) -> None:
        began = time.monotonic()
        causes = [file for file in saved if Path(file).name == "pyproject.toml"]
        if causes := causes or self._libraries.changed():
            _say(f"Starting anew, since {short_path(causes[0])} has changed.")
            self.close()
            self._libraries = Libraries()
        elif saved:
            more = f" and {len(saved) - 1} more" if len(saved) > 1 else ""
            _say(f"Running again, for {short_path(min(saved))}{more}.")
        try:
            _settings.configure({}, ())
            self._runners = runners = self._runners or Runners(self._rounds.held)
            status = self._rounds.run(runners, self._saves.interrupt_a_round)
        except Cancelled:
            print(file=sys.stderr)
            return
        except (UsageError, ServerLost) as error:
            print(f"torchtestkit: {error}", file=sys.stderr)
            runners, status = None, 2
        self._saves.round_has_ended()
        word = "Passed" if status == 0 else "No tests ran" if status == 5 else "Failed"
        _say(f"{word} in {time.monotonic() - began:.2f} s. Waiting for a save; Ctrl-C ends.")
        if runners is not None:
            self._saves.add(runners.project_files)
            self._libraries.add(runners.held_files)
            runners.get_ready()

    def _wait(self) -> Collection[str]:
        while not (saved := self._saves.take(_BETWEEN_LOOKS)):
            if self._libraries.changed():
                break
        return saved


def _say(text: str) -> None:
    is_bold = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    print(f"\x1b[1m{text}\x1b[0m" if is_bold else text, file=sys.stderr, flush=True)
