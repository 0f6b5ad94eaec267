"""Stands for `torch._dynamo.test_case`: the base class for tests of dynamo itself."""

from __future__ import annotations

import importlib
import logging
import unittest
from contextlib import ExitStack
from typing import Any, ClassVar

import torch
import torch._dynamo
from torch._logging._internal import trace_log

from .. import _case, common_utils
from .._builds import HAS_CUDA
from .._missing import explain_missing
from .._rules import skip_compiled

_config: Any = torch._dynamo.config


@skip_compiled("calls the compiler by itself")
class TestCase(_case.TestCase):
    """Starts each test with no compiled code and with dynamo's counters at zero."""

    __test__ = False

    _exit_stack: ClassVar[ExitStack]
    """A subclass's `setUpClass` may put more contexts on this stack."""

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls._exit_stack = ExitStack()
        strict = {"raise_on_ctx_manager_usage": True, "suppress_errors": False}
        cls._exit_stack.enter_context(_config.patch(log_compilation_metrics=False, **strict))

    @classmethod
    def tearDownClass(cls) -> None:
        cls._exit_stack.close()
        super().tearDownClass()

    def setUp(self) -> None:
        if hasattr(_config, "nested_graph_breaks"):
            _config.nested_graph_breaks = True  # The kit's guards restore it.
        super().setUp()
        _start_afresh()
        self.handler = logging.NullHandler()  # With a handler, dynamo writes its structured trace.
        trace_log.addHandler(self.handler)
        self.addCleanup(trace_log.removeHandler, self.handler)

    def tearDown(self) -> None:
        _start_afresh()
        torch._C._autograd._saved_tensors_hooks_enable()  # A failed trace may leave them off.
        super().tearDown()


def _start_afresh() -> None:
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()


def run_tests(needs: str | tuple[str, ...] = ()) -> None:
    """Runs the script's tests. It reports a skip if it lacks what it `needs`: modules, or cuda."""
    for need in [needs] if isinstance(needs, str) else needs:
        if not (HAS_CUDA if need == "cuda" else _can_import(need)):
            skipped = unittest.skip(f"this file needs {need}")(lambda: None)
            unittest.TextTestRunner(verbosity=2).run(unittest.FunctionTestCase(skipped))
            return
    common_utils.run_tests()


def _can_import(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


__getattr__ = explain_missing(__name__)
