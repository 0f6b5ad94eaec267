"""Keeps a result the same tensor, or the same kind of view, as it is when eager.

A write to a copy reaches nothing and is never refused, so a test that should find it would pass.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule, Node

from . import dynamo, graphs

_DROPOUT_DEFAULTS = {"input": None, "p": 0.5, "training": True}


def drop_idle_dropouts(graph: GraphModule) -> None:
    """Takes out each dropout that is off. Eager returns its input, and a backend makes a copy."""
    for node in [node for node in graph.graph.nodes if _is_a_dropout(node)]:
        given = _DROPOUT_DEFAULTS | dict(zip(_DROPOUT_DEFAULTS, node.args, strict=False))
        given |= node.kwargs
        if given.get("train", given["training"]) is False or given["p"] == 0:
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.graph.erase_node(node)
            graph.recompile()


def pieces_protected(graph: GraphModule, compile_it: Callable[[], Any]) -> Any:
    """Compiles `graph`. Autograd still refuses a write to a piece from `chunk` or its kin."""
    pieces = {
        position
        for position, output in enumerate(graphs.outputs(graph))
        if isinstance(output, Node) and dynamo.is_one_of_several_views(graphs.value_of(output))
    }
    compiled = compile_it()
    if not pieces:
        return compiled
    return lambda *inputs: tuple(
        dynamo.as_one_of_several_views(output) if position in pieces else output
        for position, output in enumerate(compiled(*inputs))
    )


def _is_a_dropout(node: Node) -> bool:
    is_torchs = getattr(node.target, "__module__", None) in ("torch", "torch.nn.functional")
    return is_torchs and getattr(node.target, "__name__", None) == "dropout"
