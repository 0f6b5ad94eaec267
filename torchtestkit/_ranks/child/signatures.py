"""Says what a call to one of c10d's operators means, in terms that are the same on any backend."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..._devices.collective_calls import Call
from ..protocol.record import Counts, GroupId, Signature

# An operator's variants, for one tensor or coalesced, are the same collective to a backend.
_NAMES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reduce_scatter": "reduce_scatter",
    "monitored_barrier": "monitored_barrier",
    "recv": "recv",
}
_MOST_SHAPES = 8
_NUMBERS = ("root_rank", "src", "dst", "tag", "timeout")


def identity(call: Call) -> Hashable:
    """Returns a value that is equal for calls with the same signature, and is quicker to make."""
    get = call.arguments.get
    tensors = get("tensors") or call.inputs + call.outputs
    return (
        call.operator,
        *[(x.shape, x.dtype, x.device, x.is_sparse) for x in tensors],
        *map(get, _NUMBERS),
        _reduce_op(call),
        tuple(get("input_split_sizes", ())),
        tuple(get("output_split_sizes", ())),
    )


def describe(call: Call, group: GroupId, *, has_tags: bool, **fields: Any) -> Signature:
    """Returns the signature of `call`. `fields` are those that the call itself does not hold."""
    get, plain = call.arguments.get, call.operator.strip("_")
    name = next((ours for start, ours in _NAMES.items() if plain.startswith(start)), plain)
    tensors = call.inputs or call.outputs
    peer = next((get(key) for key in ("root_rank", "src", "dst") if key in call.arguments), None)
    # A peer outside the group is for the backend to refuse.
    fields["peer"] = None if peer is None else dict(enumerate(group.members)).get(peer, -1)
    if get("timeout", -1) >= 0:
        fields["timeout"] = call.arguments["timeout"] / 1000
    if not name.endswith("barrier"):  # A barrier's tensor only says which device to use.
        kinds = (f"{'sparse ' * x.is_sparse}{str(x.dtype)[len('torch.') :]}" for x in tensors)
        fields["dtype"] = ", ".join(dict.fromkeys(kinds))
        fields["shapes"] = [list(x.shape) for x in tensors[:_MOST_SHAPES]]
        fields["gives"], fields["takes"] = _counts(name, call, len(group.members))
    return Signature(
        name,
        group,
        tag=get("tag", 0) if has_tags else 0,
        reduce_op="" if (op := _reduce_op(call)) is None else dist.ReduceOp.RedOpType(op).name,
        size=sum(x.numel() * x.element_size() for x in (*call.inputs, *call.outputs)),
        on_device=not all(x.is_cpu for x in tensors),
        **fields,
    )


def _reduce_op(call: Call) -> int | None:
    """torch 2.8 hides the argument's value, and then only a caller in Python has it."""
    if (boxed := call.arguments.get("reduce_op")) is None:
        return None
    if (read := getattr(boxed, "op", None)) is not None:
        return int(read())
    options = call.caller.f_locals.get("opts") if call.caller and call.shows_wait else None
    return int(options.reduceOp.op) if options is not None else None


def _counts(name: str, call: Call, size: int) -> tuple[Counts, Counts]:
    """Returns how many elements the call gives to each member, and how many it takes from each."""
    gives_shares = name in ("scatter", "reduce_scatter", "all_to_all")
    takes_shares = name in ("gather", "all_gather", "all_to_all")
    get, is_coalesced = call.arguments.get, "coalesced" in call.operator

    def side(tensors: Sequence[torch.Tensor], is_shared: bool, splits: Sequence[int]) -> Counts:
        counts = [x.numel() for x in tensors]
        if not is_shared or not counts:
            return sum(counts) if counts else None
        if splits:
            return [split * tensors[0].shape[1:].numel() for split in splits]
        return counts if len(counts) == size and not is_coalesced else sum(counts) // size

    return (
        side(call.inputs, gives_shares, get("input_split_sizes", ())),
        side(call.outputs, takes_shares, get("output_split_sizes", ())),
    )
