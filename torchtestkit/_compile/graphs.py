"""Questions about a captured graph."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node

_PREPARATION = frozenset(
    """
    bfloat16 bool clone contiguous cpu cuda detach double float half int long to type type_as
    dim getattr getitem item numel requires_grad_ size
    all allclose any eq equal isclose ne
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like
    new_empty new_full new_ones new_tensor new_zeros
    expand flatten permute reshape squeeze t transpose unsqueeze view
    as_tensor expand_as from_numpy reshape_as tensor view_as
    bernoulli_ fill_ normal_ random_ uniform_ zero_
    """.split()  # noqa: SIM905
)
_TORCHS_NAMESPACES = ("aten", "prims", "higher_order", "c10d", "_c10d_functional", "profiler")


def operators(graph: GraphModule) -> list[str]:
    """Those that take a tensor and do more than fill, copy, view, inspect or compare it."""
    return [
        name
        for node in _nodes(graph)
        if node.op.startswith("call_")
        and (name := str(getattr(node.target, "__name__", node.target))) not in _PREPARATION
        and any(isinstance(_value(source), torch.Tensor) for source in node.all_input_nodes)
    ]


def hides_users_code(graph: GraphModule) -> bool:
    """Whether code that the graph does not show takes part in compiling it.

    torch's caches know a graph by its text. That names a custom operator or a tensor subclass, but
    stays the same when its backward formula, fake kernel or dispatch is edited.
    """
    return any(_is_custom(node.target) or _is_subclass(_value(node)) for node in _nodes(graph))


def _nodes(graph: GraphModule) -> Iterator[Node]:
    for module in graph.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def _value(node: Node) -> object:
    return node.meta.get("example_value", node.meta.get("val"))


def _is_custom(target: object) -> bool:
    home = str(getattr(target, "__module__", ""))
    namespace = home.removeprefix("torch._ops.").removeprefix("torch.ops.")
    return namespace != home and namespace not in _TORCHS_NAMESPACES


def _is_subclass(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not type(value).__module__.startswith("torch")
