"""Keeps a gradient `None` where the eager test leaves it so.

To autograd a compiled graph is one node. If a loss uses only some of the graph's outputs, that node
gives zeros to the inputs that only the other outputs depend on, and a test that every parameter
gets a gradient would pass when it should not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import dynamo, graphs

Gradients = Sequence[torch.Tensor | None]


def exact(
    graph: GraphModule,
    compile_it: Callable[[], Any],
    watch: Callable[[Any, list[torch.Tensor]], None],
) -> Any:
    """Compiles `graph`, and hooks its backward pass.

    `watch` gets each run's autograd node, and the outputs that others were computed from.
    """
    inputs = graph.graph.find_nodes(op="placeholder")
    tracked = [n for n, node in enumerate(inputs) if _requires_grad(node)]
    if not tracked:
        return compile_it()
    results = graphs.outputs(graph)
    ancestors = list(map(_ancestors, results))
    inner = [n for n, result in enumerate(results) if sum(result in each for each in ancestors) > 1]
    needs = [{k for k, n in enumerate(tracked) if inputs[n] in found} for found in ancestors]
    compiled = compile_it()

    def run(*args: Any) -> Any:
        before = [args[n].grad_fn for n in tracked]
        outputs = compiled(*args)
        by_node: dict[Any, dict[int, set[int]]] = {}
        for output, needed in zip(outputs, needs, strict=False):
            node = getattr(output, "grad_fn", None)
            if dynamo.is_compiled_backward(node) and node not in before:
                by_node.setdefault(node, {})[output.output_nr] = needed
        for node, by_output in by_node.items():
            sources = [_position(edge, [args[n] for n in tracked]) for edge in node.next_functions]
            node.register_hook(partial(_drop_unreached, by_output, sources))
            watch(node, [outputs[n] for n in inner if isinstance(outputs[n], torch.Tensor)])
        return outputs

    return run


def _requires_grad(node: Node) -> bool:
    return bool(getattr(graphs.value_of(node), "requires_grad", False))


def _ancestors(output: object) -> set[Node]:
    """Returns the nodes from which a gradient can flow back from `output`."""
    pending, found = [output] if isinstance(output, Node) else [], set()
    while pending:
        node = pending.pop()
        is_cut = isinstance(graphs.value_of(node), torch.Tensor) and not _requires_grad(node)
        if node not in found and not is_cut:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _position(edge: tuple[Any, int], tensors: list[torch.Tensor]) -> int | None:
    """Returns which of `tensors` the gradient that leaves by `edge` belongs to."""
    leaf = getattr(edge[0], "variable", None)
    for position, tensor in enumerate(tensors):
        if tensor is leaf or (edge[0] is not None and (tensor.grad_fn, tensor.output_nr) == edge):
            return position
    return None


def _drop_unreached(
    needs: dict[int, set[int]],
    sources: list[int | None],
    given: Gradients,
    received: Gradients,
) -> Gradients | None:
    used = [number for number, gradient in enumerate(received) if gradient is not None]
    if len(used) == len(received) or not needs.keys() >= set(used):
        return None
    reached = set().union(*(needs[number] for number in used))
    return tuple(
        None if source is not None and source not in reached and _is_nothing(gradient) else gradient
        for source, gradient in zip(sources, given, strict=True)
    )


def _is_nothing(gradient: torch.Tensor | None) -> bool:
    """A path through an in-place operation is not among the ancestors, but shows in the values."""
    return gradient is None or not gradient.nan_to_num().any()
