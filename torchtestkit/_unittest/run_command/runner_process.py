"""Loads the tests as `python -m unittest` does, and runs those that earlier processes have left."""

from __future__ import annotations

import ctypes
import errno
import faulthandler
import json
import os
import signal
import sys
import unittest
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ... import _settings
from ..._base.errors import suggest
from ..._ci.journal.writer import Journal
from ..._processes import watchdog
from ..._processes.runners import runner
from ..._ranks.protocol import line_coverage
from .. import program
from ..class_names import tell_apart
from ..ids import id_of
from ..suites import prune, tests_in
from .loading import Loading
from .units import is_an_import_error, is_named, put_first
from .worker import SharedJournal, Worker, is_still_to_run

_PR_SET_PDEATHSIG = 1
_DISK_IS_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def main(folder_name: str) -> None:
    folder = Path(folder_name)
    if sys.platform == "linux" and hasattr(signal, "SIGKILL"):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    orders = json.loads((folder / "orders").read_text(encoding="ascii"))
    records, last_words = (
        os.open(folder / name, os.O_WRONLY | os.O_APPEND) for name in ("records", "last_words")
    )
    owner, write, getpid, dumps = os.getpid(), os.write, os.getpid, json.dumps  # Tests mock these.

    def record(**fields: object) -> None:
        data = dumps(fields).encode() + b"\n" if getpid() == owner else b""
        try:
            while data:
                data = data[write(records, data) :]
        except OSError as error:
            if error.errno not in _DISK_IS_FULL:
                raise
            # Nothing more can be said in writing, but a file can still be given a new name.
            os.rename(folder / "orders", folder / f"unwritable.{error.errno}")
            os._exit(1)

    if orders["diverts_output"]:
        _divert_the_terminal(folder / "output")
    faulthandler.enable(last_words)
    watchdog.report_to(last_words)
    watchdog.arm_for_loading()
    sys.argv[:] = ["torchtestkit run", *orders["arguments"]]
    try:
        with line_coverage.measured(orders["coverage"], folder / "coverage"):
            _Program(orders, record)
    except KeyboardInterrupt:
        record(ending="interrupted")
    except SystemExit as exit:
        if exit.code == 2:  # Before the tests are loaded, this status comes from argparse.
            record(ending="misused")
        raise


def _divert_the_terminal(file: Path) -> None:
    """Sends to `file` what would go to the terminal, where it would run into the status line."""
    with file.open("ab") as output:
        for number in filter(os.isatty, (1, 2)):
            os.dup2(output.fileno(), number)


class _Program(Loading):
    def __init__(self, orders: dict[str, Any], record: Callable[..., None]) -> None:
        self._orders, self._record = orders, record
        self._worker = orders["shared"] and Worker(orders["shared"], record)
        self._journal: Journal | None = None
        if (path := orders["journal"]) is not None:
            shared = orders["shared"]
            self._journal = SharedJournal(Path(path), shared) if shared else Journal(Path(path))
        is_partial = any(orders[name] is not None for name in ("after", "only", "remaining"))
        program.adopt(self, self._journal, is_partial=is_partial, begins_journal=False)
        super().__init__()

    def runTests(self) -> None:
        runner.tests_are_loaded()
        from .result import Result, TextRunner  # Late, so that the tests are first to import torch.

        tell_apart(map(type, tests_in(self.test)))
        plan = self._select()
        self._record(owners=_unusual_owners(self.test))
        self._record(
            plan=plan,
            journal_ids={t.id(): id_of(t) for t in tests_in(self.test) if self._orders["journal"]},
            failfast=bool(self.failfast),
            empty_shard=getattr(self.test, "is_an_empty_shard", False),
            verbosity=self.verbosity,
        )
        for lost in (Counter(self._orders["remaining"] or ()) - Counter(plan)).elements():
            text = "This test did not exist when the tests were loaded again.\n"
            self._record(outcome=["ERROR", lost, text])
        ran, failed = self._orders["ran"], self._orders["failed"]
        counts = ran, ran + len(plan), failed
        TextRunner.make_result = partial(Result, self._record, self._worker, *counts)
        self.testRunner = TextRunner
        super().runTests()
        if self._journal is not None and self._journal.problem is not None:
            self._record(journal_problem=self._journal.problem)
        self._record(settings=vars(_settings.own()))
        self._record(ending=self.result.ending)  # type: ignore[attr-defined]

    def _select(self) -> list[str]:
        """Leaves the suite with this process's tests, in order. Returns those that are its own."""
        orders, suite = self._orders, self.test
        if (after := orders["after"]) is not None:
            ids = [test.id() for test in tests_in(suite)]
            if after not in ids:
                guess = suggest(after, ids).partition("Known: ")[0]
                print(
                    f"torchtestkit: --after {after} is none of these tests. {guess}",
                    file=sys.stderr,
                )
                sys.exit(2)
            prune(suite, partial(is_still_to_run, Counter(ids[: ids.index(after) + 1])))
        if (only := orders["only"]) is not None:
            # A module that cannot be imported may hold the very tests that are wanted.
            prune(suite, lambda test: is_named(test.id(), only) or is_an_import_error(test))
            self._record(missing=[n for n in only if not _names_any(n, suite)])
        if self._worker:
            return self._worker.arrange(
                suite, orders["unit"], orders["remaining"] or (), orders["first"]
            )
        if orders["first"]:
            put_first(suite, orders["first"])
        if orders["remaining"] is not None:
            loaded = Counter(test.id() for test in tests_in(suite))
            prune(suite, partial(is_still_to_run, loaded - Counter(orders["remaining"])))
        return [test.id() for test in tests_in(suite)]


def _unusual_owners(suite: unittest.TestSuite) -> dict[str, list[str]]:
    """Returns the class and module of each test that is nested, or has dots in its own name."""
    owners = {}
    for test in tests_in(suite):
        name, module = test.id(), type(test).__module__
        both = [f"{module}.{type(test).__qualname__}", module]
        if both != [name.rsplit(".", depth)[0] for depth in (1, 2)]:
            owners[name] = both
    return owners


def _names_any(name: str, suite: unittest.TestSuite) -> bool:
    return any(is_named(test.id(), [name]) for test in tests_in(suite))


if __name__ == "__main__":
    main(sys.argv[1])
