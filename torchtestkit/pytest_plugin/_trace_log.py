"""Keeps torch's structured trace out of the log that pytest captures for a compiled variant."""

from __future__ import annotations

import logging

import pytest

from ._collection import case_of_node


class TraceLog:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Takes pytest's handlers off the trace's logger, once pytest has put them there.

        pytest adds them to the root logger and to each logger that does not propagate. torch writes
        its trace whenever that logger has a handler, and each record would show as an empty line.
        """
        if (case := case_of_node(item)) is not None and case.variant.compiled:
            for handler in logging.getLogger().handlers:
                logging.getLogger("torch.__trace").removeHandler(handler)
