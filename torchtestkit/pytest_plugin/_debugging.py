"""Makes `--pdb` stop in the rank or the isolated process that failed, where its locals are."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .._ranks.parent.terminal import post_mortem

_PYTESTS_OWN = "pdbinvoke"


class Debugging:
    """Is registered only under `--pdb`."""

    def __init__(self, config: pytest.Config) -> None:
        self._plugins = config.pluginmanager
        self._set_aside: object | None = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        post_mortem.is_wanted = item.get_closest_marker("xfail") is None
        yield
        if self._set_aside is not None:
            self._plugins.register(self._set_aside, _PYTESTS_OWN)
        has_quit, self._set_aside = post_mortem.has_quit, None
        post_mortem.is_wanted = post_mortem.was_held = post_mortem.has_quit = False
        if has_quit:
            item.session.shouldstop = "Quitting debugger"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self) -> None:
        """pytest would open a second debugger, on frames that only stand in for the child's."""
        if post_mortem.was_held and self._plugins.has_plugin(_PYTESTS_OWN):
            self._set_aside = self._plugins.unregister(name=_PYTESTS_OWN)
