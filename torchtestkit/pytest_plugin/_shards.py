"""Deselects the tests of other shards."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pytest

from .._base.paths import dotted
from .._ci import shards
from ._options import as_usage_errors

_KEY = "torchtestkit_shard"


def id_of_node(config: pytest.Config, nodeid: str) -> str:
    file, _, names = nodeid.partition("::")
    names, bracket, parameters = names.partition("[")
    module = dotted(os.path.normpath(config.rootpath / file))
    return ".".join([module, *filter(None, names.split("::"))]) + bracket + parameters


class Shards:
    def __init__(self, config: pytest.Config) -> None:
        self.split: str | None = None
        self.is_unfiltered = False
        """Whether it is known that nothing else has deselected a test."""
        self._is_empty = self._is_filtered = False
        self._others: list[pytest.Item] = []
        self._config = config

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._is_filtered |= bool(items) and items is not self._others

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ids = {item: id_of_node(self._config, item.nodeid) for item in items}
        with as_usage_errors():
            own, self.split = shards.select(ids.values())
        self._is_empty = bool(ids) and not own
        self._others = [item for item in items if ids[item] not in own]
        if self._others:
            self._config.hook.pytest_deselected(items=self._others)
            items[:] = [item for item in items if ids[item] in own]

    def pytest_collection_finish(self) -> None:
        self.is_unfiltered = not self._is_filtered
        found = [self.split, self.is_unfiltered, self._is_empty]
        getattr(self._config, "workeroutput", {})[_KEY] = found

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes over what a worker found out, because under xdist only the workers collect."""
        if (found := getattr(node, "workeroutput", {}).get(_KEY)) is not None:
            self.split, self.is_unfiltered, self._is_empty = found

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._is_empty:
            session.exitstatus = pytest.ExitCode.OK
