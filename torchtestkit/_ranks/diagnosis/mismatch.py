"""Compares two ranks' calls that match up: the two ends of a message, or of a collective."""

from __future__ import annotations

import functools

from ..protocol.record import POINT_TO_POINT, Counts, Signature

OPERATION, ROOT = "operation", "root"


@functools.lru_cache(maxsize=4096)
def difference(rank: int, ours: Signature, peer: int, theirs: Signature) -> str | None:
    """Returns what the calls disagree about, if anything. Shapes may differ: no backend cares."""
    if ours.name not in POINT_TO_POINT:
        if ours.name != theirs.name:
            return OPERATION
        if ours.peer != theirs.peer:
            return ROOT
    if ours.reduce_op and theirs.reduce_op and ours.reduce_op != theirs.reduce_op:
        return "reduce op"
    here, there = map(ours.group.members.index, (rank, peer))
    flows = [
        (_share(ours.gives, there), _share(theirs.takes, here)),
        (_share(theirs.gives, here), _share(ours.takes, there)),
    ]
    if ours.dtype != theirs.dtype and any(map(any, flows)):
        return "dtype"
    if any(None not in flow and flow[0] != flow[1] for flow in flows):
        return "number of elements"
    return None


def _share(counts: Counts, index: int) -> int | None:
    if isinstance(counts, list):
        return counts[index] if index < len(counts) else None
    return counts
