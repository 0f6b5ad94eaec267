"""Keeps a `@sequential` test from overlapping the kit tests of other xdist workers."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from .._processes import janitor
from ._collection import case_of_node

_KEY = "torchtestkit_locks"


class Turns:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: str | None = getattr(config, "workerinput", {}).get(_KEY)
        self._needed = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._folder is None:
            self._folder = str(janitor.lasting_folder())
        node.workerinput[_KEY] = self._folder

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Every worker collects every test, so all of them come to the same answer.
        self._needed = self._folder is not None and any(map(_is_sequential, session.items))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if not self._needed or case_of_node(item) is None:
            yield
            return
        # Tests share the room lock, and a sequential test takes it alone. A waiting test holds the
        # door lock, so that newcomers cannot keep it out. The system frees a dead worker's locks.
        with self._lock("room") as room:
            with self._lock("door") as door:
                door(exclusive=True)
                room(exclusive=_is_sequential(item))
            yield

    @contextmanager
    def _lock(self, name: str) -> Iterator[Any]:
        import fcntl

        with open(os.path.join(self._folder or "", name), "a") as file:
            try:
                yield lambda exclusive: fcntl.flock(
                    file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
                )
            finally:
                # Closing the file would not release the lock if the test has forked.
                fcntl.flock(file, fcntl.LOCK_UN)


def _is_sequential(item: pytest.Item) -> bool:
    case = case_of_node(item)
    return case is not None and bool(case.source.is_sequential)
