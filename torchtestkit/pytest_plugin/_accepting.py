"""Begins a run that may accept new expected output, except from tests that are marked `xfail`."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from .. import _expect


class Accepting:
    def __init__(self) -> None:
        self._accepts = _expect.begin()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        is_marked = self._accepts and any(map(_may_apply, item.iter_markers("xfail")))
        with _expect.marked_to_fail() if is_marked else nullcontext():
            yield


def _may_apply(mark: pytest.Mark) -> bool:
    """Whether an `xfail` mark may apply. A string condition counts, as only pytest evaluates it."""
    return any(mark.args or [mark.kwargs.get("condition", True)])
