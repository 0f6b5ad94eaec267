"""Has xdist's workers share out the cores and GPUs, and lets a `@sequential` test run alone."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .._processes import janitor
from ._collection import case_of_node

_KEY = "torchtestkit_locks"


class Turns:
    def __init__(self, config: pytest.Config) -> None:
        self._folder: str | None = getattr(config, "workerinput", {}).get(_KEY)
        self._needed = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._folder is None:
            self._folder = str(janitor.lasting_folder())
        node.workerinput[_KEY] = self._folder

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Every worker collects every test, so all of them come to the same answer.
        if self._folder is not None and any(cases := list(map(case_of_node, session.items))):
            from .._ranks.parent import sharing

            sharing.take_threads()
            sharing.take_a_device()
            self._needed = any(map(sharing.needs_turns, cases))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if not self._needed or (case := case_of_node(item)) is None:
            yield
            return
        from .._ranks.parent import sharing

        with sharing.turn_of(case, str(self._folder)):
            yield
