"""Lets code that calls `torch.compile` run on sim."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import COMPILE_BACKEND, generators, tensors


def install() -> None:
    _replace_inductor()
    _let_generators_break_graphs()


def _replace_inductor() -> None:
    """Sends graphs with sim tensors to another backend, as inductor generates no code for sim."""
    inductor: Any = torch._TorchCompileInductorWrapper
    original = inductor.__call__

    @functools.wraps(original)
    def compile_graph(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        values = tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
        if any(map(tensors.is_on_device, values)):
            return torch._dynamo.lookup_backend(COMPILE_BACKEND)(graph, inputs)
        return original(self, graph, inputs, **options)

    inductor.__call__ = compile_graph


def _let_generators_break_graphs() -> None:
    """Extends dynamo's exemption for an opaque `Generator`, which omits subclasses, to sim's."""
    opaque = getattr(sys.modules.get("torch._library.opaque_object"), "_OPAQUE_TYPES", {})
    if generators.Native in opaque:
        opaque[generators.SimGenerator] = opaque[generators.CountingGenerator] = None
