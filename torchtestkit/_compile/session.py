"""The compiler's state for one compiled variant, and the count of what it compiled."""

from __future__ import annotations

import os
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from .. import _settings
from . import dynamo, reach
from .evidence import computes


@dataclass
class Session:
    backend: Callable[..., Any]
    graphs: int = 0
    """How many of the captured graphs compute something."""

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def counting_backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            self.graphs += computes(graph.graph)
            return self.backend(graph, inputs)

        counting_backend.__name__ = _settings.current().compile_backend  # For torch's errors.
        return torch.compile(function, backend=counting_backend)


@contextmanager
def session(test: unittest.TestCase) -> Iterator[Session]:
    backend = dynamo.backend_named(_settings.current().compile_backend)
    with ExitStack() as stack:
        # Variants share their code, and with it dynamo's cache and its limit on recompiling.
        torch.compiler.reset()
        stack.callback(torch.compiler.reset)
        stack.enter_context(dynamo.strict_settings())
        stack.enter_context(reach.modules_compiled())
        stack.enter_context(reach.kit_not_traced(test))
        stack.enter_context(reach.expectations_eager())
        if os.environ.get("EXPECTTEST_ACCEPT"):
            # expecttest finds the line to rewrite by counting frames, and dynamo adds some.
            stack.enter_context(mock.patch.dict(os.environ, EXPECTTEST_ACCEPT=""))
        yield Session(backend)
