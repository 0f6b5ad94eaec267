"""Adds the hooks that need torch, once a mark has been imported or tests are to be adopted."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from .. import _settings


class Engaging:
    def __init__(self, config: pytest.Config, adopts: bool) -> None:
        self._config, self._adopts = config, adopts
        self._seeds: Any = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector) -> None:
        """Is first called just after a test module's import, so the project imports torch first."""
        if self._seeds is None and (self._adopts or "torchtestkit._variants.attach" in sys.modules):
            self._engage()
        if self._seeds is not None and isinstance(collector, pytest.Module):
            self._seeds.note_import(collector)

    def _engage(self) -> None:
        from ._labels import Labels
        from ._retrying import Retrying
        from ._running import Running
        from ._seeds import Seeds
        from ._trace_log import TraceLog
        from ._variants import Variants

        self._seeds = Seeds()
        self._config.pluginmanager.register(Variants(adopts=self._adopts), "torchtestkit-variants")
        self._config.pluginmanager.register(Running(self._seeds), "torchtestkit-running")
        self._config.pluginmanager.register(Labels(self._config), "torchtestkit-labels")
        self._config.pluginmanager.register(TraceLog(), "torchtestkit-tracelog")
        if retries := _settings.own().retries:
            self._config.pluginmanager.register(Retrying(retries), "torchtestkit-retrying")
