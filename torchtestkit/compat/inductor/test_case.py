"""Stands for `torch._inductor.test_case`: the base class for tests of inductor itself."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

import torch._functorch.config
import torch._inductor.config
from torch._inductor.utils import fresh_cache

from .._missing import explain_missing
from ..dynamo import test_case
from ..dynamo.test_case import run_tests as run_tests


class TestCase(test_case.TestCase):
    """Turns the compiler's caches on, and gives each test an empty folder for them."""

    __test__ = False

    def setUp(self) -> None:
        super().setUp()
        stack = self._inductor_test_stack = ExitStack()
        self.addCleanup(stack.close)
        functorch: Any = torch._functorch.config
        inductor: Any = torch._inductor.config
        stack.enter_context(functorch.patch(enable_autograd_cache=True))
        chosen = {"TORCHINDUCTOR_FX_GRAPH_CACHE", "TORCHINDUCTOR_FX_GRAPH_CACHE_DEFAULT"}
        if not chosen & os.environ.keys():
            stack.enter_context(inductor.patch(fx_graph_cache=True))
        keep_the_folder = ("INDUCTOR_TEST_DISABLE_FRESH_CACHE", "TORCH_COMPILE_DEBUG")
        if "1" not in map(os.environ.get, keep_the_folder):
            stack.enter_context(fresh_cache())

    def tearDown(self) -> None:
        super().tearDown()
        self._inductor_test_stack.close()


__getattr__ = explain_missing(__name__)
