"""Runs pytest in a warm fork, for one round of `watch`."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ... import _settings
from ..._base.errors import UsageError
from ..._processes import watchdog
from ..._processes.runners import runner


def main(arguments: list[str], failed: str, unfinished: str) -> int:
    """The file `unfinished` says how far the round has come, and is removed once it has ended."""
    sys.argv[:] = ["pytest", *arguments]
    watchdog.arm_for_loading()
    # pytest warns of each plugin that the warm process has imported, such as hypothesis.
    quiet = "-Wignore:Module already imported:pytest.PytestAssertRewriteWarning"
    end = arguments.index("--") if "--" in arguments else len(arguments)  # The last filter wins.
    plugin = _Round(Path(failed), Path(unfinished))
    status = pytest.main([*arguments[:end], quiet, *arguments[end:]], [plugin])
    os.remove(unfinished)
    return int(status)


class _Round:
    def __init__(self, file: Path, unfinished: Path) -> None:
        self._file, self._unfinished = file, unfinished
        self._failed: set[str] = set(json.loads(file.read_bytes())) if file.exists() else set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        yield
        runner.tests_are_loaded()
        items.sort(key=lambda item: item.nodeid not in self._failed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        runner.tests_are_loaded()  # Under xdist this process collects nothing.
        watchdog.disarm()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Ends a round whose test hangs, even a test that the kit has no other hold on."""
        self._unfinished.write_bytes(os.fsencode(f"after it began {item.nodeid}"))
        seconds = watchdog.TEST_SECONDS
        with _settings.previewed(), contextlib.suppress(UsageError):
            seconds = _settings.current().timeout or seconds
        from ...pytest_plugin._collection import case_of_node

        case = case_of_node(item)
        if case is None or not (case.runs_in_children or _has_own_timeout(case)):
            text = f"{item.nodeid}: The test ran longer than {seconds:g} s."
            watchdog.arm(None, seconds, text)
        yield
        watchdog.disarm()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        was_failed = report.nodeid in self._failed
        if report.failed != was_failed and (report.failed or report.when == "setup"):
            self._failed ^= {report.nodeid}
            self._file.with_suffix(".new").write_text(json.dumps(sorted(self._failed)))
            self._file.with_suffix(".new").replace(self._file)  # The round may be killed any time.


def _has_own_timeout(case: Any) -> bool:
    from ..._execution.guards.timeout import seconds_for

    return seconds_for(case) is not None
