"""Follows CUDA's caching allocator, which gives freed memory back to the stream that allocated it.

That happens at once, even if another stream still uses the memory, unless `record_stream` said so.
"""

from __future__ import annotations

from . import lanes
from .history import OF_A_FREED_TENSOR, History
from .lanes import Lane
from .timelines import Launch, Timeline

_SMALL = 1 << 20  # Blocks up to this size have a pool of their own.


class Allocation(History):
    """Is the history of one block of device memory."""

    __slots__ = ("home", "nbytes", "recorded")

    def __init__(self, index: int, nbytes: int) -> None:
        home = lanes.current(index)
        self.nbytes = nbytes
        self.recorded: tuple[Lane, ...] = ()
        # Autograd calls `record_stream` itself for what a backward pass hands between streams.
        self.home = home if lanes.thread.backward is None else None
        if home.freed and nbytes:
            self._take_over(home)

    def _take_over(self, home: Lane) -> None:
        for _ in range(len(home.freed)):
            size, launch = entry = home.freed.popleft()
            if not home.follows(launch):
                home.freed.append(entry)
                if self.nbytes <= size and (self.nbytes <= _SMALL) == (size <= _SMALL):
                    self.inherit(launch)

    def release(self) -> None:
        """Gives the block back to its stream, with the uses that may be unfinished."""
        if (home := self.home) is not None and len(self) > (home in self):
            latest: dict[Timeline, Launch] = {}
            for (_, region), launch in self.unordered_with(home):
                if region is not OF_A_FREED_TENSOR:
                    latest.setdefault(launch.timeline, launch)
            for timeline, launch in latest.items():
                # A communicator holds on to its tensors, and another device has waited itself.
                is_sibling = isinstance(timeline, Lane) and timeline.index == home.index
                if is_sibling and timeline not in self.recorded:
                    home.freed.append((self.nbytes, launch))
