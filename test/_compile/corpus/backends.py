"""Registers `corrupting`, a backend that spoils whatever a graph returns or writes."""

import torch


def spoiled(value):
    if not isinstance(value, torch.Tensor):
        return value
    return ~value if value.dtype == torch.bool else value + 7


@torch._dynamo.register_backend
def corrupting(graph, example_inputs):
    def run(*inputs):
        tensors = [x for x in (*inputs, *graph.parameters()) if isinstance(x, torch.Tensor)]
        before = [x.detach().clone() for x in tensors]
        outputs = graph(*inputs)
        for x, old in zip(tensors, before, strict=True):
            if not torch.equal(x, old):
                x.data.copy_(spoiled(x.data))
        return [spoiled(output) for output in outputs]

    return run
