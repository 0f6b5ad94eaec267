"""Remembers who has used a piece of memory, and raises when a new use races with an earlier one."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..._base.paths import short_path
from .. import findings
from .timelines import HOST, Launch, Timeline

Region = tuple[Any, Sequence[int], Sequence[int], int] | None
"""A region is a tensor's offset, shape, strides and element size. `None` is the whole storage."""
Use = tuple[bool, Region]
"""A use says whether it writes, and where."""

WRITES_ALL: Use = True, None
OF_A_FREED_TENSOR: Region = -1, (), (), 0
_MOST_REGIONS = 1024


def region_of(tensor: torch.Tensor) -> Region:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.itemsize


class Picked(tuple[Any, Sequence[int], Sequence[int], int]):
    """Is a region of which only the elements at some indices are used."""

    indices: tuple[Any, ...]
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


class History(dict[Timeline, dict[Use, Launch]]):
    """Holds each timeline's latest launch for each use of one storage, oldest first."""

    __slots__ = ()

    def add(self, use: Use, launch: Launch) -> None:
        """Checks a use, and then remembers it."""
        own = self.get(launch[0])
        if own is None:
            own = self[launch[0]] = {}
        if len(self) > 1:
            self.check(use, launch)
        if own.pop(use, None) is None and len(own) >= _MOST_REGIONS:
            del own[next(iter(own))]
        own[use] = launch

    def check(self, use: Use, launch: Launch) -> None:
        for earlier_use, earlier in self.unordered_with(launch.timeline):
            if _conflict(earlier_use, use):
                self.clear()  # Cleaning up after the failure must not fail as well.
                raise findings.race(_describe(earlier_use, earlier, use, launch))

    def unordered_with(self, timeline: Timeline) -> Iterator[tuple[Use, Launch]]:
        """Yields the uses that may still be running when new work on `timeline` starts."""
        for other, uses in list(self.items()):
            if other is not timeline:
                for use, launch in reversed(list(uses.items())):
                    if timeline.follows(launch):
                        break
                    yield use, launch

    def changed_unseen(self, upload: Launch) -> findings.Race:
        """Returns the error for a source that was changed by something other than an operator."""
        lines = [
            "A race: numpy, or other code outside torch, changed a pinned tensor that "
            f"{upload.timeline.name} may still have been reading.",
            *_access("First", upload),
            *_access("Found at", HOST.launch("a wait")),
            f"Missing: {_BY_THE_HOST}, before the change.",
        ]
        return findings.race("\n".join(lines))

    def inherit(self, launch: Launch) -> None:
        """Notes that `launch` may still be using this memory, through a tensor that was freed."""
        self.setdefault(launch.timeline, {})[False, OF_A_FREED_TENSOR] = launch


def _conflict(one: Use, other: Use) -> bool:
    if one[1] is OF_A_FREED_TENSOR:
        return other[0]
    return (one[0] or other[0]) and _overlap(one[1], other[1])


def _overlap(one: Region, other: Region) -> bool:
    regions = [region for region in (one, other) if region is not None]
    if any(0 in shape for _, shape, _, _ in regions):
        return False
    if one is None or other is None or one == other:
        return True
    starts = [offset * size for offset, _, _, size in regions]
    ends = [
        start + size * (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)))
        for start, (_, shape, strides, size) in zip(starts, regions, strict=True)
    ]
    if max(starts) >= min(ends):
        return False
    # Two regions may interleave, as the columns of a matrix do, so their bytes are marked.
    with torch._C.DisableTorchFunction():
        marks = torch.zeros(max(ends) - min(starts), dtype=torch.bool, device="cpu")
        first, second = (
            marks.as_strided((*shape, size), (*(n * size for n in strides), 1), start - min(starts))
            for start, (_, shape, strides, size) in zip(starts, regions, strict=True)
        )
        try:
            first[getattr(one, "indices", ...)] = True
            return bool(second[getattr(other, "indices", ...)].any())
        except IndexError:  # A bad index may reach anything.
            return True


def _describe(earlier_use: Use, earlier: Launch, use: Use, launch: Launch) -> str:
    first, second = earlier.timeline, launch.timeline
    if earlier_use[1] is OF_A_FREED_TENSOR:
        what = f"may be given the memory of a freed tensor that {first.name} is still using"
        missing = (
            "tensor.record_stream(stream) for the stream that borrowed the tensor, or a wait for "
            "that stream before the tensor is freed"
        )
    else:
        doing = "writing" if earlier_use[0] else "reading"
        what = f"{'writes' if use[0] else 'reads'} a tensor that {first.name} may still be {doing}"
        missing = first.remedy or (_BY_THE_HOST if second is HOST else _BY_A_STREAM)
    return "\n".join(
        [
            f"A race: {second.name} {what}.",
            *_access("First", earlier),
            *_access("Then", launch),
            f"Missing: {missing}.",
        ]
    )


_BY_THE_HOST = "a synchronize() of the device, of that stream, or of an event that follows the copy"
_BY_A_STREAM = "second.wait_stream(first) between the two, or an event that the second waits for"


def _access(title: str, launch: Launch) -> Iterator[str]:
    place = f"{short_path(launch.file)}:{launch.line}"
    yield f"  {title}: {launch.operator} on {launch.timeline.name}, at {place}"
    if source := linecache.getline(launch.file, launch.line).strip():
        yield f"      {source}"
