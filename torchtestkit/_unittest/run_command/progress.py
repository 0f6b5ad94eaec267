"""Shows how a run is going: a status line on a terminal, and plain lines in a log."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence

from .ledger import Ledger, Outcome

CLEAR_LINE = "\r\x1b[K"
_SLOW, _VERY_SLOW = 2.0, 60.0
_NARROW = 60
_WORDS = {"skip": "skipped", "UNEXPECTED SUCCESS": "unexpected success"}


class Progress:
    """Shows a run on several workers, from the process that commands them."""

    def __init__(self, ledgers: Sequence[Ledger]) -> None:
        self._ledgers, self._lock = ledgers, threading.Lock()
        self.is_a_terminal = sys.stderr.isatty()
        self._began = self._last_line = time.monotonic()
        self._called_slow: set[str] = set()
        self._status = ""

    def tell(self, title: str, outcome: Outcome | None, verbosity: int) -> None:
        """Shows a verdict in `unittest`'s words. A pass has no `outcome`."""
        if verbosity > 1 or (verbosity and outcome is not None and outcome.is_problem):
            word = "ok" if outcome is None else _WORDS.get(outcome.kind, outcome.kind)
            reason = f" {outcome.text!r}" if outcome and outcome.kind == "skip" else ""
            self._write(f"{title} ... {word}{reason}\n")

    def show(self, printed: bytes) -> None:
        """Shows whole lines that a worker has printed, above the status line."""
        self._write(printed.decode(sys.stderr.encoding, "backslashreplace"))

    def tick(self) -> None:
        now = time.monotonic()
        running = sorted(filter(None, (ledger.running for ledger in self._ledgers)))
        total = max(sum(map(len, (ledger.units or {}).values())) for ledger in self._ledgers)
        done = sum(ledger.ran for ledger in self._ledgers) - len(running)
        failed = sum(len(ledger.problems) for ledger in self._ledgers)
        counts = f"[{done}/{total}, {failed} failed, {now - self._began:.0f} s]"
        if self.is_a_terminal:
            slow = [(now - since, test) for since, test in running if now - since > _SLOW]
            counts = counts if total else "Loading the tests."
            self._write("", _status_line(counts, slow, columns() - 1))
            return
        for since, test in running:
            if now - since > _VERY_SLOW and test not in self._called_slow:
                self._called_slow.add(test)
                self._write(f"Still running after {_VERY_SLOW:g} s: {test}\n")
        if now - self._last_line > _VERY_SLOW / 2:
            self._write(f"{counts}\n")

    def close(self) -> None:
        self._write("", status="")

    def _write(self, lines: str, status: str | None = None) -> None:
        with self._lock:
            if lines or status != self._status:
                self._status = self._status if status is None else status
                self._last_line = time.monotonic()
                sys.stderr.write(CLEAR_LINE * self.is_a_terminal + lines + self._status)
                sys.stderr.flush()


def columns() -> int:
    """Returns the width of the terminal on standard error. Standard output may lead elsewhere."""
    try:
        return os.get_terminal_size(2).columns or 80
    except OSError:
        return 80


def heading(counts: str, test: str, width: int) -> str:
    """Returns the status line of a run in one process, where tests print to the same terminal.

    It fills the line, so the terminal wraps whatever the test prints onto a line of its own.
    """
    return f"{counts} {_end_of(test, width - len(counts) - 1)}".ljust(width)[:width]


def _status_line(counts: str, slow: list[tuple[float, str]], width: int) -> str:
    """Fits the longest-running tests into one line."""
    line = counts
    for seconds, test in slow:
        age = f" ({seconds:.0f} s)"
        lead = ", " if line != counts else " slow: " if width > _NARROW else " "
        room = width - len(line) - len(lead) - len(age)
        if room >= min(len(test), 12):
            line += lead + _end_of(test, room) + age
    return line[:width]


def _end_of(test: str, room: int) -> str:
    """The end of an id says most, so that is what is kept."""
    return test if len(test) <= room else f"...{test[len(test) + 3 - room :]}"
