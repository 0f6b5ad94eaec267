"""Lets the processes of a run work side by side, or one of them work alone.

The locks are SQLite's. It has shared and exclusive file locks on every platform, which the system
frees when their owner dies, and which a fork does not inherit.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

_PATIENCE = 0.05  # SQLite cannot be interrupted while it waits, so it waits in short spells.


@contextmanager
def turn(folder: str, *, alone: bool) -> Iterator[None]:
    """Waits until the block may run. `folder` is the same for all the processes that take turns."""
    with ExitStack() as stack:
        # A process that waits for the room holds the door, so that newcomers cannot keep it out.
        with _locked(os.path.join(folder, "door"), exclusive=True):
            stack.enter_context(_locked(os.path.join(folder, "room"), exclusive=alone))
        yield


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
