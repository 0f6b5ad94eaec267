"""Starts one runner process after another until every test has had its turn."""

from __future__ import annotations

import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from ... import _settings
from ..._base.words import counted
from ..._ci import afresh
from ..._ci.journal import records
from ..._ci.journal.writer import Journal
from ..._outcomes import crashes
from ..._processes import control, janitor
from ..._ranks.protocol import line_coverage
from .ledger import LEAVING, LOADING, Attempt, Ledger, Outcome
from .progress import Progress
from .starting import Process, Start
from .units import Claims

_POLL = 0.03
_merging = threading.Lock()
# A runner process gets this long to exit after its tests, since its threads may never end.
_EXIT_SECONDS = 30.0


class Misused(Exception):
    """Says that the runner process has refused its arguments, and has said why."""


class Cancelled(Exception):
    """Says that the run is no longer wanted, and that its process has been killed."""


class Lane:
    """Runs tests in one process at a time. `run -j` has several lanes, each in a thread."""

    def __init__(
        self,
        selection: dict[str, Any],
        start: Start,
        journal: Journal | None,
        is_cancelled: Callable[[], bool],
    ) -> None:
        """`selection` has those of the runner process's orders that say which tests are wanted."""
        self._selection, self._start, self._journal = selection, start, journal
        self.ledger = Ledger()
        self.is_cancelled = is_cancelled
        self._coverage = line_coverage.options()
        self._shared: Path | None = None
        self._show: Callable[[bytes], None] | None = None
        """If this is given, it gets the lines that the runner process prints to the terminal."""
        self._child: Process | None = None
        self._interrupted = False
        self._doubtful: Callable[[], None] | None = None
        """This records a crash between two tests, and is called once the blame is clear.

        The earlier test's class is blamed, unless the later class also crashes in a new process.
        """

    def work_beside_others(self, shared: Path, progress: Progress) -> None:
        """Has this lane take its tests from the claims in the folder `shared`."""
        self._shared, self.ledger.tell = shared, progress.tell
        self._show = progress.show if progress.is_a_terminal else None

    def interrupt(self, number: int) -> None:
        self._interrupted = True
        if (child := self._child) is not None:
            child.send_signal(number)

    def to_the_end(self, max_restarts: int) -> str | None:
        """Returns why some tests did not run, if some did not."""
        why = self._restart_until_done(max_restarts)
        self._settle()
        return why

    def _restart_until_done(self, max_restarts: int) -> str | None:
        ledger = self.ledger
        for _ in range(max_restarts + 1):
            try:
                status, last_words = self._run_child()
            except OSError as error:
                ledger.close_attempt()
                return f"its records in {tempfile.gettempdir()} cannot be written: {error.strerror}"
            attempt = ledger.close_attempt()
            if attempt.ending == "misused":
                raise Misused
            if self._interrupted or attempt.ending == "interrupted":
                return "it was interrupted"
            self._account_for(attempt, status, last_words)
            if not attempt.is_loaded:
                return "the tests could not be loaded"
            if self._has_failed_fast() or attempt.ending == "finished" or not self._has_more():
                return None
        return f"it has had its {counted(max_restarts, 'restart')} (--max-restarts)"

    def _has_more(self) -> bool:
        ledger, shared = self.ledger, self._shared
        return bool(ledger.remaining or (shared and Claims(shared).are_left(ledger.units or ())))

    def _has_failed_fast(self) -> bool:
        has_failed = self.ledger.stops_at_a_failure and (self.ledger.problems or self._doubtful)
        if has_failed and self._shared is not None:
            Claims(self._shared).stop()
        return bool(has_failed)

    def _settle(self) -> None:
        if self._doubtful is not None:
            self._doubtful()
        self._doubtful = None

    def _account_for(self, attempt: Attempt, status: int | None, last_words: str) -> None:
        ledger, latest = self.ledger, attempt.latest
        if latest is not None or attempt.ending or not attempt.is_loaded:
            self._settle()
        if attempt.ending == "dead device" or (attempt.ending and status == 0):
            return
        kind, text = _crash(status, last_words)
        if attempt.ending or not attempt.is_loaded:
            title = LEAVING if attempt.ending else LOADING
            self._blame(Outcome(kind, title, text), [title], {"scope": ""})
        elif latest is None:
            self._doubtful = None
            left = ledger.remaining or [""]
            in_module = " in setUpModule\n" in last_words
            depth, name = (2, "setUpModule") if in_module else (1, "setUpModule or setUpClass")
            owner = ledger.owner(left[0], depth)
            members = [test for test in left if ledger.owner(test, depth) == owner]
            self._blame(Outcome(kind, f"{name} ({owner})", text), members, {})
        elif attempt.in_test:
            if self._passes_afresh(latest, Outcome(kind, latest["title"], text)):
                return
            text += f"Rerun: {latest['fields']['rerun']}\n"
            ledger.outcomes += attempt.unreported
            crash, earlier = (
                Outcome(kind, latest["title"], text),
                attempt.reported + attempt.unreported,
            )
            self._blame(crash, [latest["id"]], latest["fields"], earlier)
            self._end_the_line(kind)
        else:
            owner = ledger.journal_ids.get(latest["id"], "").rpartition(".")[0]
            outcome = Outcome(kind, f"a class or module fixture after {latest['id']}", text)
            names = [ledger.owner(latest["id"], 1)]
            self._doubtful = partial(
                self._blame, outcome, [f"{owner}.tearDownClass"], {"scope": owner}, names=names
            )

    def _passes_afresh(self, test: dict[str, Any], crash: Outcome) -> bool:
        """Under `TORCHTESTKIT_RETRIES`, tries a kit test again that has ended its process."""
        fields, most = test["fields"], _settings.current().retries
        if "source" not in fields:
            return False
        is_compiled = "compiled" in fields["variant"]
        if not (more := afresh.attempts_to_pass(fields["rerun"], most, is_compiled=is_compiled)):
            return False
        self.ledger.flaky[test["id"]] = crash.text
        if self._journal is not None:
            first = {"failures": [records.crash("torchtestkit.Crash", crash.text, crash.text)]}
            told = records.after_retries(fields | {"verdict": "pass"}, [first] * more)
            self._journal.finish(self.ledger.journal_ids.get(test["id"], test["id"]), told)
        if self.ledger.tell is not None:
            self.ledger.tell(test["title"], None, self.ledger.verbosity)
        self._end_the_line("ok")
        return True

    def _end_the_line(self, word: str) -> None:
        """Ends the status line that the runner process began. A worker begins none."""
        if self._shared is None:
            print(word, file=sys.stderr)

    def _blame(
        self,
        outcome: Outcome,
        tests: list[str],
        fields: dict[str, Any],
        earlier: Sequence[Outcome] = (),
        names: Sequence[str] = (),
    ) -> None:
        """Records a crash or a timeout that the runner process could not report.

        `earlier` holds the problems that the test had before `outcome`. `names` are what
        `run --failed` should ask the loader for, if the journal's `tests` are not.
        """
        self.ledger.add(outcome, names or tests)
        if self._journal is not None:
            name = "Timeout" if outcome.kind == "FAIL" else "Crash"
            failures = list(filter(None, (records.from_traceback(each.text) for each in earlier)))
            failures.append(records.crash(f"torchtestkit.{name}", outcome.text, outcome.text))
            verdict = "failure" if (*earlier, outcome)[0].kind == "FAIL" else "error"
            for test in tests:
                told = fields | {"verdict": verdict, "failures": failures}
                self._journal.finish(self.ledger.journal_ids.get(test, test), told)

    def _run_child(self) -> tuple[int | None, str]:
        """Runs one runner process.

        Returns its exit status (`None` if killed) and its last words.
        """
        ledger, journal = self.ledger, self._journal
        with janitor.temporary_folder() as folder:
            orders = self._selection | {
                "journal": None if journal is None or journal.problem else str(journal.path),
                "remaining": ledger.remaining,
                "ran": ledger.ran,
                "failed": len(ledger.problems),
                "shared": self._shared and str(self._shared),
                "unit": ledger.claimed[-1] if ledger.claimed else None,
                "coverage": self._coverage,
                "diverts_output": self._show is not None,
            }
            (folder / "orders").write_text(json.dumps(orders), encoding="ascii")
            (folder / "last_words").touch()
            with (
                (folder / "records").open("x+b") as messages,
                (folder / "output").open("x+b") as output,
                self._start(folder) as child,
            ):
                self._child = child
                status = self._follow(child, messages, output)
            with _merging:
                line_coverage.merge(folder / "coverage")
            if journal is not None:
                if self._shared is None:  # Another worker may be in the middle of a line.
                    journal.drop_torn_line()
                journal.problem = journal.problem or ledger.journal_problem
            for mark in folder.glob("unwritable.*"):
                raise OSError(number := int(mark.suffix[1:]), os.strerror(number))
            return status, (folder / "last_words").read_text("utf-8", errors="replace")

    def _follow(self, child: Process, messages: IO[bytes], output: IO[bytes]) -> int | None:
        """Reads the runner process's records until it exits, and returns its exit status.

        The tests' deadlines are not kept here: the runner process has a watchdog for those.
        """
        deadline, torn, unended = math.inf, b"", b""
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL)
            *lines, torn = (torn + messages.read()).split(b"\n")
            unended = self._show_lines(unended + output.read())
            for line in lines:
                self.ledger.note(json.loads(line))
            if isinstance(child, subprocess.Popen):  # A warm process reaps its runners' orphans.
                control.reap(control.own_children() - {child.pid, janitor.start()})
            if child.returncode is not None:
                break
            if self.is_cancelled():
                raise Cancelled
            self._has_failed_fast()
            if self.ledger.attempt.ending or self._interrupted:
                deadline = min(deadline, time.monotonic() + _EXIT_SECONDS)
        if unended:
            self._show_lines(unended + b"\n")
        return child.returncode

    def _show_lines(self, printed: bytes) -> bytes:
        """Shows the whole lines, so that no two workers share one. Returns the rest."""
        lines, newline, rest = printed.rpartition(b"\n")
        if newline and self._show is not None:
            self._show(lines + newline)
        return rest


def _crash(status: int | None, last_words: str) -> tuple[str, str]:
    stacks = crashes.users_stacks(last_words)
    if status is None:
        return "ERROR", f"The process had not exited {_EXIT_SECONDS:g} s after its last test.\n"
    if said := [line for line in last_words.splitlines() if line.startswith("Timeout: ")]:
        return "FAIL", f"{said[0]}\n{stacks}\n"
    return "ERROR", f"{crashes.describe('The process', status, 'without a verdict')}\n{stacks}\n"
