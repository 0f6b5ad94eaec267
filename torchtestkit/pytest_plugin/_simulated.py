"""Says when a run is simulated, and lets the simulator's findings decide verdicts."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .. import _settings
from .._sim import NOTICE, findings

Wrapper = Generator[None, Any, None]


def plugins(settings: _settings.Settings) -> Iterator[object]:
    if settings.simulate == "cuda":
        yield Announcing()
    if settings.simulate == "cuda" or "sim" in settings.devices:
        yield Deciding()


class Announcing:
    def pytest_report_header(self) -> str:
        return NOTICE

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(NOTICE, yellow=True)


class Deciding:
    """These wrappers are innermost, so that every other plugin sees the final exception."""

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Wrapper:
        if (host := sys.modules.get("torchtestkit._sim.ordering.host")) is not None:
            host.settle()
        yield from _decide()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        yield from _decide()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        yield from _decide()


def _decide() -> Wrapper:
    raised = None
    try:
        with findings.deciding(pytest.exit.Exception):
            outcome = yield
            if (raised := outcome.exception) is not None:
                raise raised
    except GeneratorExit:
        raise
    except findings.Unsupported as limit:
        outcome.force_exception(pytest.skip.Exception(str(limit), _use_item_location=True))
    except BaseException as error:
        if error is not raised:
            outcome.force_exception(error)
