"""Puts what `python -m torchtestkit env` prints in pytest's header."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import pytest

from .. import _settings
from .._ci.journal import environment


class Header:
    def pytest_report_header(self) -> list[str]:
        found = environment.describe(with_devices=False)
        with _settings.previewed():
            return [] if found["torch"] == "none" else [_line(environment.lines(found))]

    def pytest_report_collectionfinish(self, config: pytest.Config) -> list[str]:
        """Adds the facts that need torch, which any kit test has imported by now."""
        if "torchtestkit._cases.common" not in sys.modules or config.getoption("verbose") < 0:
            return []
        found = environment.describe(with_devices=True)
        return [_line([f"NCCL: {found['nccl']}", f"devices: {found['devices']}"])]


def _line(parts: Sequence[str]) -> str:
    return f"torchtestkit: {'; '.join(parts)}"
