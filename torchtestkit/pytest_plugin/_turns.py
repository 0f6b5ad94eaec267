"""Keeps a `@sequential` test from overlapping the kit tests of other xdist workers."""

from __future__ import annotations

from collections.abc import Generator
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
        from .._processes.turns import turn

        with turn(str(self._folder), alone=_is_sequential(item)):
            yield


def _is_sequential(item: pytest.Item) -> bool:
    case = case_of_node(item)
    return case is not None and bool(case.source.is_sequential)
