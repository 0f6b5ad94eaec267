"""Loads the tests as `python -m unittest` does, and runs those that earlier processes have left."""

from __future__ import annotations

import contextlib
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
from ..._base.errors import UsageError, suggest
from ..._base.kit_class import case_of
from ..._ci.journal.writer import Journal
from ..._processes import watchdog
from .. import demands, program
from ..class_names import tell_apart
from ..ids import id_of
from ..suites import prune, tests_in
from . import adopting

_LOADING_SECONDS = 600.0
_PR_SET_PDEATHSIG = 1
_DISK_IS_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def main(folder: Path) -> None:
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

    faulthandler.enable(last_words)
    watchdog.report_to(last_words)
    watchdog.arm(None, _LOADING_SECONDS, f"Loading the tests took over {_LOADING_SECONDS:g} s.")
    sys.argv[:] = ["torchtestkit run", *orders["arguments"]]
    try:
        _Program(orders, record)
    except KeyboardInterrupt:
        record(ending="interrupted")
    except SystemExit as exit:
        if exit.code == 2:  # Before the tests are loaded, this status comes from argparse.
            record(ending="misused")
        raise


class _Program(unittest.TestProgram):
    test: unittest.TestSuite
    testLoader: unittest.TestLoader

    def __init__(self, orders: dict[str, Any], record: Callable[..., None]) -> None:
        self._orders, self._record = orders, record
        self._journal = Journal(Path(orders["journal"])) if orders["journal"] else None
        is_partial = orders["after"] is not None or orders["remaining"] is not None
        program.adopt(self, self._journal, is_partial=is_partial, begins_journal=False)
        with _settings.previewed():
            self._adopts = _settings.current().adopt
        loader = adopting.Loader() if self._adopts else unittest.defaultTestLoader
        super().__init__(module=None, testLoader=loader, exit=False)

    def createTests(self, *args: Any, **kwargs: Any) -> None:
        with _settings.previewed(), contextlib.suppress(UsageError):
            demands.install_simulator()
        super().createTests(*args, **kwargs)
        try:
            if self._adopts:
                adopting.adopt_all(self.test)
            # A kit class that has failed to import has said the same already.
            if not self.testLoader.errors:
                demands.check(has_cases=any(map(case_of, tests_in(self.test))))
        except UsageError as error:
            print(f"torchtestkit: {error}", file=sys.stderr)
            sys.exit(2)

    def runTests(self) -> None:
        from .result import Result, TextRunner  # Late, so that the tests are first to import torch.

        tell_apart(map(type, tests_in(self.test)))
        ids = [test.id() for test in tests_in(self.test)]
        loaded, wanted = Counter(ids), Counter(self._wanted(ids))
        prune(self.test, partial(_is_still_to_run, loaded - wanted))
        plan = [test.id() for test in tests_in(self.test)]
        self._record(
            plan=plan,
            journal_ids={t.id(): id_of(t) for t in tests_in(self.test) if self._orders["journal"]},
            failfast=bool(self.failfast),
            empty_shard=getattr(self.test, "is_an_empty_shard", False),
        )
        for lost in (wanted - loaded).elements():
            text = "This test did not exist when the tests were loaded again.\n"
            self._record(outcome=["ERROR", lost, text])
        ran, failed = self._orders["ran"], self._orders["failed"]
        TextRunner.make_result = partial(Result, self._record, ran, ran + len(plan), failed)
        self.testRunner = TextRunner
        super().runTests()
        if self._journal is not None and self._journal.problem is not None:
            self._record(journal_problem=self._journal.problem)
        self._record(settings=vars(_settings.own()))
        self._record(ending=self.result.ending)  # type: ignore[attr-defined]

    def _wanted(self, ids: list[str]) -> list[str]:
        after, remaining = self._orders["after"], self._orders["remaining"]
        if after is None:
            return ids if remaining is None else list(remaining)
        if after not in ids:
            guess = suggest(after, ids).partition("Known: ")[0]
            print(f"torchtestkit: --after {after} is none of these tests. {guess}", file=sys.stderr)
            sys.exit(2)
        return ids[ids.index(after) + 1 :]


def _is_still_to_run(done: Counter[str], test: unittest.TestCase) -> bool:
    """If several tests share an id, the first of them are those that have run."""
    done[test.id()] -= 1
    return done[test.id()] < 0


if __name__ == "__main__":
    main(Path(sys.argv[1]))
