"""Starts one runner process after another until every test has had its turn."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

from ... import _expect, _settings
from ..._base import descriptors
from ..._base.errors import UsageError
from ..._base.words import counted
from ..._ci.journal import records
from ..._ci.journal.writer import Journal
from ..._outcomes import crashes
from ..._processes import boot, control, janitor
from ..._sim import NOTICE
from .ledger import Attempt, Ledger, Outcome

_POLL = 0.05
# A runner process gets this long to exit after its tests, since its threads may never end.
_EXIT_SECONDS = 30.0


def run(arguments: Sequence[str], after: str | None, max_restarts: int) -> int:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UsageError(
            "torchrun's workers cannot restart alone. "
            "Write torchrun -m unittest. Outside torchrun, unset TORCHELASTIC_RUN_ID."
        )
    descriptors.fill_standard_ones()
    control.adopt_orphans()
    _expect.begin()
    ledger, journal, began = Ledger(), Journal.if_wanted("run"), time.perf_counter()
    if _settings.current().simulate == "cuda":
        print(NOTICE, file=sys.stderr)
    try:
        notice = _Run(arguments, ledger, journal).to_the_end(after, max_restarts)
    except _Misused:
        return 2  # The runner process has said why.
    if journal is not None:
        journal.close()
    sys.stderr.write(ledger.report(time.perf_counter() - began, notice))
    if lost := journal and journal.problem:
        print(f"torchtestkit: {lost}", file=sys.stderr)
    return 1 if ledger.problems or notice else 2 if lost else 0 if ledger.has_run else 5


class _Misused(Exception):
    pass


class _Run:
    def __init__(self, arguments: Sequence[str], ledger: Ledger, journal: Journal | None) -> None:
        self._arguments, self._ledger, self._journal = list(arguments), ledger, journal
        self._interrupted = False
        self._doubtful: tuple[Outcome, list[str], dict[str, Any]] | None = None
        """This holds a crash between two tests until the blame is clear.

        The earlier test's class is blamed, unless the later class also crashes in a new process.
        """

    def to_the_end(self, after: str | None, max_restarts: int) -> str | None:
        """Returns why some tests did not run, if some did not."""
        ledger = self._ledger
        for _ in range(max_restarts + 1):
            try:
                status, last_words = self._run_child(after)
            except OSError as error:
                ledger.close_attempt()
                place = tempfile.gettempdir()
                return self._stopped(f"its records in {place} cannot be written: {error.strerror}")
            attempt, after = ledger.close_attempt(), None
            if attempt.ending == "misused":
                raise _Misused
            if self._interrupted or attempt.ending == "interrupted":
                return self._stopped("it was interrupted")
            self._account_for(attempt, status, last_words)
            if not attempt.is_loaded:
                return self._stopped("the tests could not be loaded")
            has_failed_fast = ledger.stops_at_a_failure and (ledger.problems or self._doubtful)
            if attempt.ending == "finished" or not ledger.remaining or has_failed_fast:
                self._settle()
                return None
        return self._stopped(f"it has had its {counted(max_restarts, 'restart')} (--max-restarts)")

    def _stopped(self, why: str) -> str:
        self._settle()
        left = self._ledger.remaining
        rest = "The tests" if left is None else counted(len(left), "test")
        return f"The run stopped because {why}. {rest} did not run."

    def _settle(self) -> None:
        if self._doubtful is not None:
            self._blame(*self._doubtful)
        self._doubtful = None

    def _account_for(self, attempt: Attempt, status: int | None, last_words: str) -> None:
        ledger, latest = self._ledger, attempt.latest
        if latest is not None or attempt.ending or not attempt.is_loaded:
            self._settle()
        if attempt.ending == "dead device" or (attempt.ending and status == 0):
            return
        kind, text = _crash(status, last_words)
        if attempt.ending or not attempt.is_loaded:
            title = "leaving the process" if attempt.ending else "loading the tests"
            self._blame(Outcome(kind, title, text), [title], {"scope": ""})
        elif latest is None:
            self._doubtful = None
            left = ledger.remaining or [""]
            in_module = " in setUpModule\n" in last_words
            depth, name = (2, "setUpModule") if in_module else (1, "setUpModule or setUpClass")
            owner = left[0].rsplit(".", depth)[0]
            members = [test for test in left if test.rsplit(".", depth)[0] == owner]
            self._blame(Outcome(kind, f"{name} ({owner})", text), members, {})
        elif attempt.in_test:
            text += f"Rerun: {latest['fields']['rerun']}\n"
            ledger.outcomes += attempt.unreported
            crash, earlier = (
                Outcome(kind, latest["title"], text),
                attempt.reported + attempt.unreported,
            )
            self._blame(crash, [latest["id"]], latest["fields"], earlier)
            print(kind, file=sys.stderr)  # This ends the status line that the runner process began.
        else:
            owner = ledger.journal_ids.get(latest["id"], "").rpartition(".")[0]
            outcome = Outcome(kind, f"a class or module fixture after {latest['id']}", text)
            self._doubtful = outcome, [f"{owner}.tearDownClass"], {"scope": owner}

    def _blame(
        self,
        outcome: Outcome,
        tests: list[str],
        fields: dict[str, Any],
        earlier: Sequence[Outcome] = (),
    ) -> None:
        """Records a crash or a timeout that the runner process could not report.

        `earlier` holds the problems that the test had before `outcome`.
        """
        self._ledger.add(outcome)
        if self._journal is not None:
            name = "Timeout" if outcome.kind == "FAIL" else "Crash"
            failures = list(filter(None, (records.from_traceback(each.text) for each in earlier)))
            failures.append(records.crash(f"torchtestkit.{name}", outcome.text, outcome.text))
            verdict = "failure" if (*earlier, outcome)[0].kind == "FAIL" else "error"
            for test in tests:
                told = fields | {"verdict": verdict, "failures": failures}
                self._journal.finish(self._ledger.journal_ids.get(test, test), told)

    def _run_child(self, after: str | None) -> tuple[int | None, str]:
        """Runs one runner process.

        Returns its exit status (`None` if killed) and its last words.
        """
        ledger, journal = self._ledger, self._journal
        with janitor.temporary_folder() as folder:
            orders = {
                "arguments": self._arguments,
                "after": after,
                "journal": None if journal is None or journal.problem else str(journal.path),
                "remaining": ledger.remaining,
                "ran": ledger.ran,
                "failed": len(ledger.problems),
            }
            (folder / "orders").write_text(json.dumps(orders), encoding="ascii")
            (folder / "last_words").touch()
            command = [*control.python(), "-m", f"{__package__}.runner_process", str(folder)]
            with (folder / "records").open("x+b") as messages, subprocess.Popen(command) as child:
                try:
                    with self._passing_on_signals(child):
                        status = self._follow(child, messages)
                finally:
                    child.kill()
                    child.wait()
                    # A test that crashed has not ended what it started. The warm process will.
                    control.end_children_for_good({janitor.start()}, tidiers=[boot.__file__])
            if journal is not None:
                journal.drop_torn_line()
                journal.problem = journal.problem or ledger.journal_problem
            for mark in folder.glob("unwritable.*"):
                raise OSError(number := int(mark.suffix[1:]), os.strerror(number))
            return status, (folder / "last_words").read_text("utf-8", errors="replace")

    def _follow(self, child: subprocess.Popen[bytes], messages: IO[bytes]) -> int | None:
        """Reads the runner process's records until it exits, and returns its exit status.

        The tests' deadlines are not kept here: the runner process has a watchdog for those.
        """
        deadline, partial = math.inf, b""
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL)
            *lines, partial = (partial + messages.read()).split(b"\n")
            for line in lines:
                self._ledger.note(json.loads(line))
            control.reap(control.own_children() - {child.pid, janitor.start()})
            if child.returncode is not None:
                break
            if self._ledger.attempt.ending or self._interrupted:
                deadline = min(deadline, time.monotonic() + _EXIT_SECONDS)
        return child.returncode

    @contextlib.contextmanager
    def _passing_on_signals(self, child: subprocess.Popen[bytes]) -> Iterator[None]:
        def end(number: int, frame: object) -> None:
            # A terminal interrupts the runner process too, where a debugger may take the signal and
            # go on.
            if number != signal.SIGINT or not _is_in_the_foreground():
                self._interrupted = True
                child.send_signal(number)

        handlers = {n: signal.signal(n, end) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except AttributeError:  # A Windows console interrupts all its processes.
        return True
    except OSError:
        return False


def _crash(status: int | None, last_words: str) -> tuple[str, str]:
    stacks = crashes.users_stacks(last_words)
    if status is None:
        return "ERROR", f"The process had not exited {_EXIT_SECONDS:g} s after its last test.\n"
    if said := [line for line in last_words.splitlines() if line.startswith("Timeout: ")]:
        return "FAIL", f"{said[0]}\n{stacks}\n"
    return "ERROR", f"{crashes.describe('The process', status, 'without a verdict')}\n{stacks}\n"
