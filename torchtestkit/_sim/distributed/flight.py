"""Describes a collective in flight, and the channel that it runs on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ..ordering.timelines import Clock, Timeline


class Channel(Timeline):
    """Is the timeline of calls that run beside the streams. gloo's keeps none of them in order."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, remedy="wait() on the work that the call returned, on this stream")

    def add(self, work: Any) -> None:
        """Hears of gloo's work for a call on this channel."""

    def finish(self, work: Any = None) -> None:
        """Has gloo really finish all that the timeline puts up to `work`, or else everything."""


@dataclass(eq=False, frozen=True)
class Flight:
    operator: str
    channel: Channel
    index: int
    outputs: list[torch.Tensor]
    shows_wait: bool
    """Whether the wait for this call will be seen. If not, the call is taken to be waited for."""
    end: Clock
    known_to_the_host: Clock
    """A wait that blocks the host also tells the host that this moment has passed."""

    @property
    def is_between_two(self) -> bool:
        return self.operator in ("send", "recv_")

    @property
    def ends_only_in_a_wait(self) -> bool:
        """Whether gloo never reports this call as complete by itself, although NCCL would."""
        is_silent = self.is_between_two or "reduce_scatter" in self.operator
        is_nccls = type(self.channel) is not Channel  # NCCL's streams are of a subclass.
        return is_silent and is_nccls
