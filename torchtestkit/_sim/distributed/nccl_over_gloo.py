"""Has gloo compute NCCL's results, for the shapes, dtypes and reductions that only NCCL takes.

NCCL sees each tensor as a row of elements. So gloo is given flat views, which are of bytes where
the data is only moved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import dispatcher, tensors
from .nccl import reduction_of

Arguments = dict[str, Any]

_native: Any = torch._C._distributed_c10d


def run(name: str, arguments: Arguments, rank: int) -> Any:
    """Takes the name of a c10d operator and its arguments on the host, and returns its result."""
    if "reduce_op" in arguments:
        return _reduce(name, arguments, rank)
    if name == "alltoall_":
        return _exchange_lists(arguments)
    if name == "allgather_":
        outputs = arguments["output_tensors"][0]
        if len({x.numel() for x in outputs}) > 1 or not all(x.is_contiguous() for x in outputs):
            return _gather_one_by_one(arguments, rank)
    if name == "alltoall_base_":
        for side in ("input", "output"):
            row = arguments[side].nbytes // max(1, len(arguments[side]))
            arguments[f"{side}_split_sizes"] = [n * row for n in arguments[f"{side}_split_sizes"]]
    return _call(name, _viewed(_bytes, arguments))


def _call(name: str, arguments: Arguments) -> Any:
    return dispatcher.operator(f"c10d::{name}")(**arguments)


def _viewed(view: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _viewed(view, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_viewed(view, item) for item in value]
    return view(value) if isinstance(value, Tensor) else value


def _flat(tensor: Tensor) -> Tensor:
    """Is a view, but for a strided tensor, which is only ever an input."""
    if tensors.is_dense(tensor):
        return tensor.as_strided((tensor.numel(),), (1,))
    return tensor.contiguous().view(-1)


def _bytes(tensor: Tensor) -> Tensor:
    return _flat(tensor).view(torch.uint8)


def _reduce(name: str, arguments: Arguments, rank: int) -> Any:
    reduction = reduction_of(arguments)
    arguments = _viewed(_flat, arguments)
    results = _listed(next(iter(arguments.values())))
    is_bystander = name == "reduce_" and arguments["root_rank"] != rank
    if is_bystander:  # gloo would leave partial sums in the tensor.
        arguments["tensors"] = _viewed(Tensor.clone, arguments["tensors"])
    is_whole_mean = reduction == "AVG" and not results[0].is_floating_point()
    if not (is_whole_mean or results[0].dtype == torch.bool):
        return _call(name, arguments)
    if is_whole_mean:
        arguments["reduce_op"] = torch.classes.c10d.ReduceOp()  # This is a sum.
    _finish(_call(name, arguments))
    size = dist.ProcessGroup.unbox(arguments["process_group"]).size()
    for total in () if is_bystander else results:
        if is_whole_mean:
            total.div_(size, rounding_mode="trunc")
        else:  # gloo adds booleans as bytes.
            total.view(torch.uint8).clamp_(max=1)
    return _done()


def _exchange_lists(arguments: Arguments) -> Any:
    outputs = _viewed(_bytes, arguments["output_tensors"])
    inputs = _viewed(_bytes, arguments["input_tensors"])
    sizes = [[len(x) for x in side] for side in (outputs, inputs)]
    received = outputs[0].new_empty(sum(sizes[0]))
    exchange = dispatcher.operator("c10d::alltoall_base_")
    _finish(exchange(received, torch.cat(inputs), arguments["process_group"], *sizes))
    for output, part in zip(outputs, received.split(sizes[0]), strict=True):
        output.copy_(part)
    return _done()


def _gather_one_by_one(arguments: Arguments, rank: int) -> Any:
    broadcast = dispatcher.operator("c10d::broadcast_")
    for root, output in enumerate(arguments["output_tensors"][0]):
        part = arguments["input_tensors"][0] if root == rank else output.new_empty(output.shape)
        _finish(broadcast([_bytes(part)], arguments["process_group"], root, 0))
        output.copy_(part.reshape(output.shape))
    return _done()


def _listed(value: Any) -> list[Tensor]:
    return value if isinstance(value, list) else [value]


def _finish(result: Any) -> None:
    dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()


def _done() -> Any:
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result([])
    return _native._create_work_from_future(future).boxed()
