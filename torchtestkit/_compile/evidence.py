"""Tells a graph that tests something from one that only makes a test's inputs."""

from __future__ import annotations

import torch

_PREPARATION = frozenset(
    """
    bfloat16 bool clone contiguous cpu cuda detach double float half int long to type type_as
    dim getattr getitem numel requires_grad_ size
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like
    new_empty new_full new_ones new_tensor new_zeros
    expand flatten permute reshape squeeze t transpose unsqueeze view
    bernoulli_ fill_ normal_ random_ uniform_ zero_
    """.split()  # noqa: SIM905
)


def computes(graph: torch.fx.Graph) -> bool:
    """Whether some operator takes a tensor and does more than fill, copy, view or inspect it."""
    return any(
        node.op.startswith("call_")
        and getattr(node.target, "__name__", node.target) not in _PREPARATION
        and any(map(_is_tensor, node.all_input_nodes))
        for node in graph.nodes
    )


def _is_tensor(node: torch.fx.Node) -> bool:
    value = node.meta.get("example_value", node.meta.get("val"))
    return isinstance(value, torch.Tensor)
