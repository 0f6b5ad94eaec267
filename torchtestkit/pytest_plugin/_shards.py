"""Deselects the tests of other shards."""

from __future__ import annotations

import os
from typing import Any

import pytest

from .._journal import shards
from .._report.ids import dotted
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
        self._is_empty = False
        self._config = config

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ids = {item: id_of_node(self._config, item.nodeid) for item in items}
        with as_usage_errors():
            own, self.split = shards.select(ids.values())
        self._is_empty = bool(ids) and not own
        getattr(self._config, "workeroutput", {})[_KEY] = [self.split, self._is_empty]
        if others := [item for item in items if ids[item] not in own]:
            self._config.hook.pytest_deselected(items=others)
            items[:] = [item for item in items if ids[item] in own]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist, only the workers collect."""
        if (found := getattr(node, "workeroutput", {}).get(_KEY)) is not None:
            self.split, self._is_empty = found

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._is_empty:
            session.exitstatus = pytest.ExitCode.OK
