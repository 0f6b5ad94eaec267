"""Forks the warm process as soon as torch is there, if pytest is to collect tests with ranks."""

from __future__ import annotations

from functools import partial

import pytest

from .._base.imports import after_import
from .._ranks.parent import head_start


class HeadStart:
    """A file's packages often import torch and then do much else, all before the kit's import."""

    def __init__(self) -> None:
        self._has_begun = False

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if self._has_begun or not isinstance(collector, pytest.Module):
            return
        if head_start.has_children(file := str(collector.path)):
            self._has_begun = True
            after_import("torch", partial(head_start.begin, file))
