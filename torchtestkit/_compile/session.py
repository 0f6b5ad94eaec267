"""The compiler's state for one compiled variant, and the count of what it compiled."""

from __future__ import annotations

import os
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch

from .. import _settings
from . import dynamo, reach
from .evidence import computes


class Session:
    def __init__(self, backend_name: str) -> None:
        self.graphs = 0
        """How many of the captured graphs compute something."""
        backend = dynamo.backend_named(backend_name)

        def counting_backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            self.count(computes(graph.graph))
            return backend(graph, inputs)

        counting_backend.__name__ = backend_name  # For torch's errors.
        self.compile: Callable[..., Any] = partial(torch.compile, backend=counting_backend)

    def count(self, graphs: int) -> None:
        self.graphs += graphs


@contextmanager
def session(test: unittest.TestCase) -> Iterator[Session]:
    current = Session(_settings.current().compile_backend)
    with ExitStack() as stack:
        # Variants share their code, and with it dynamo's cache and its limit on recompiling.
        torch.compiler.reset()
        stack.callback(torch.compiler.reset)
        stack.enter_context(dynamo.strict_settings())
        stack.enter_context(reach.modules_compiled())
        stack.enter_context(reach.own_compiles_kept(current.count))
        stack.enter_context(reach.kit_not_traced(test))
        stack.enter_context(reach.expectations_eager())
        if os.environ.get("EXPECTTEST_ACCEPT"):
            # expecttest finds the line to rewrite by counting frames, and dynamo adds some.
            stack.enter_context(mock.patch.dict(os.environ, EXPECTTEST_ACCEPT=""))
        yield current
