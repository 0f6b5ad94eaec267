"""Defines the base class for tests of what the compiler logs."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._logging import _internal as _logs

from ._missing import explain_missing
from .dynamo import test_case


class LoggingTestCase(test_case.TestCase):
    """Works with torch's `make_logging_test`, which hands a test the records that were logged."""

    __test__ = False

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        config: Any = torch._dynamo.config
        cls._exit_stack.callback(_restore_logs)
        cls._exit_stack.enter_context(mock.patch.dict(os.environ, ___LOG_TESTING=""))
        cls._exit_stack.enter_context(config.patch(suppress_errors=True, verbose=False))

    def hasRecord(self, records: Sequence[logging.LogRecord], m: str) -> bool:
        return bool(_containing(m, records))

    def getRecord(self, records: Sequence[logging.LogRecord], m: str) -> logging.LogRecord:
        """Returns the record that contains the text `m`. There must be exactly one."""
        if len(found := _containing(m, records)) != 1:
            messages = "".join(f"\n  {record.getMessage()}" for record in found or records)
            self.fail(f"{len(found)} records contain {m!r}, and one should.{messages}")
        return found[0]

    @contextmanager
    def _handler_watcher(self, record_list: list[logging.LogRecord]) -> Iterator[None]:
        """Collects each record that one of torch's handlers lets through."""

        def collect(record: logging.LogRecord) -> bool:
            record_list.append(record)
            return True

        loggers = map(logging.getLogger, _logs.log_registry.get_log_qnames())
        handlers = [handler for logger in loggers for handler in logger.handlers]
        for handler in handlers:
            handler.addFilter(collect)
        try:
            yield
        finally:
            for handler in handlers:
                handler.removeFilter(collect)


def _containing(text: str, records: Sequence[logging.LogRecord]) -> list[logging.LogRecord]:
    return [record for record in records if text in record.getMessage()]


def _restore_logs() -> None:
    _logs.log_state.clear()
    _logs._init_logs()


__getattr__ = explain_missing(__name__)
