"""Lets the processes of a run work side by side, or one of them work alone.

The locks are SQLite's. It has shared and exclusive file locks on every platform, which the system
frees when their owner dies, and which a fork does not inherit.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from time import sleep
from typing import NamedTuple

_PATIENCE = 0.05  # SQLite cannot be interrupted while it waits, so it waits in short spells.


class Need(NamedTuple):
    """Says that a process wants `wanted` things of a kind to itself, out of the `total`."""

    kind: str
    wanted: int
    total: int


@contextmanager
def turn(folder: str, *, alone: bool, needs: Sequence[Need] = ()) -> Iterator[None]:
    """Waits until the block may run. `folder` is the same for all the processes that take turns."""
    with ExitStack() as stack:
        # A process that waits holds the door, so that newcomers cannot keep it out.
        with _locked(os.path.join(folder, "door"), exclusive=True):
            stack.enter_context(_locked(os.path.join(folder, "room"), exclusive=alone))
            for need in needs:
                _take(need, folder, stack)
        yield


def _take(need: Need, folder: str, stack: ExitStack) -> None:
    others = [os.path.join(folder, f"{need.kind}{number}") for number in range(need.total)]
    while len(others) > max(need.total - need.wanted, 0):
        for file in others:
            database = sqlite3.connect(file, timeout=0, isolation_level=None)
            if _try_to_lock(database, exclusive=True):
                stack.callback(database.close)
                others.remove(file)
                break
            database.close()
        else:
            sleep(_PATIENCE / 10)


@contextmanager
def _locked(file: str, *, exclusive: bool) -> Iterator[None]:
    with closing(sqlite3.connect(file, timeout=_PATIENCE, isolation_level=None)) as database:
        while not _try_to_lock(database, exclusive):
            pass
        yield


def _try_to_lock(database: sqlite3.Connection, exclusive: bool) -> bool:
    try:
        database.execute("PRAGMA journal_mode = OFF")  # Nothing is ever written.
        database.execute("BEGIN EXCLUSIVE" if exclusive else "BEGIN")
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()  # A read takes the lock.
    except sqlite3.OperationalError as error:
        if "locked" not in str(error):
            raise
        database.rollback()
        return False
    return True
