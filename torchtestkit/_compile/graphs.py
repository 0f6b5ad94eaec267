"""Questions about a graph that dynamo has captured."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import operations

_CHECKS = ("allclose", "equal")
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_TORCHS_NAMESPACES = ("aten", "prims", "higher_order", "c10d", "_c10d_functional", "profiler")


def operators(graph: GraphModule) -> list[str]:
    """Returns the names of the operations that do more than make, copy or inspect a tensor."""
    return [
        name
        for node in _nodes(graph)
        if node.op.startswith("call_")
        and operations.computes(name := str(getattr(node.target, "__name__", node.target)))
        and name not in _CHECKS
        and (name == "setitem" or _gives_tensors(node) or _is_custom(node.target))
        and not (name == "getitem" and _unpacks(node))
    ]


def hides_users_code(graph: GraphModule) -> bool:
    """Whether code that the graph does not show takes part in compiling it.

    torch's caches know a graph by its text. That names a custom operator or a tensor subclass, but
    stays the same when its backward formula, fake kernel or dispatch is edited.
    """
    return any(_is_custom(node.target) or _is_subclass(value_of(node)) for node in _nodes(graph))


def can_run_on_copies(graph: GraphModule) -> bool:
    """Whether a further run on copies of the inputs does the same, and goes unnoticed."""
    return not hides_users_code(graph) and not any(
        node.op == "call_module"
        or _namespace(node.target) in _COLLECTIVES
        or "as_strided" in str(node.target)
        or (isinstance(value := value_of(node), torch.Tensor) and not is_plain(value))
        for node in _nodes(graph)
    )


def outputs(graph: GraphModule) -> list[Any]:
    """Returns the nodes whose values the graph returns, in order."""
    return list(graph.graph.output_node().args[0])  # type: ignore[arg-type]


def value_of(node: Node) -> Any:
    """Returns the fake tensor, or other value, that `node` had while it was traced."""
    return node.meta.get("example_value", node.meta.get("val"))


def is_plain(fake: torch.Tensor) -> bool:
    """Whether `fake` stands for an ordinary tensor: no subclass, and not one inside `vmap`."""
    return type(fake).__name__ == "FakeTensor"


def _nodes(graph: GraphModule) -> Iterator[Node]:
    for module in graph.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def _gives_tensors(node: Node) -> bool:
    value = value_of(node)
    values = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(each, torch.Tensor) for each in values)


def _unpacks(node: Node) -> bool:
    """Whether a `getitem` takes one of an operation's several results, and indexes no tensor."""
    return not isinstance(value_of(node.all_input_nodes[0]), torch.Tensor)


def _namespace(target: object) -> str | None:
    module = str(getattr(target, "__module__", ""))
    namespace = module.removeprefix("torch._ops.").removeprefix("torch.ops.")
    return None if namespace == module else namespace


def _is_custom(target: object) -> bool:
    return _namespace(target) not in (None, *_TORCHS_NAMESPACES)


def _is_subclass(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not type(value).__module__.startswith("torch")
