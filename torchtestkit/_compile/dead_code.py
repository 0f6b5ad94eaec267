"""Keeps a backend from dropping an operation whose result is unused, and its error with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import graphs


def kept(graph: GraphModule, compile_it: Callable[[], Any]) -> Any:
    """Compiles `graph` with its unused results as further outputs, which the caller never sees."""
    unused = [node for node in graph.graph.nodes if _is_an_unused_result(node)]
    if not unused:
        return compile_it()
    output = graph.graph.output_node()
    wanted = len(results := graphs.outputs(graph))
    with graph.graph.inserting_before(output):
        for node in unused:
            results.append(detached := graph.graph.call_method("detach", (node,)))
            detached.meta.update(node.meta, example_value=graphs.value_of(node).detach())
    output.args = (tuple(results),)
    graph.recompile()
    compiled = compile_it()
    return lambda *inputs: tuple(compiled(*inputs))[:wanted]


def _is_an_unused_result(node: Node) -> bool:
    if node.users or not node.op.startswith("call_"):
        return False
    value = graphs.value_of(node)
    # An operation that works in place has a use: the tensor that it changed and gave back.
    is_new = all(value is not graphs.value_of(source) for source in node.all_input_nodes)
    return isinstance(value, torch.Tensor) and is_new and graphs.is_plain(value)
