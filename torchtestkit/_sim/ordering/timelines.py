"""Defines timelines, on each of which work runs in order, and says which work precedes which."""

from __future__ import annotations

import functools
import sys
from typing import NamedTuple

from ..._devices.folders import PYTHON, TORCH
from ..._outcomes.tracebacks import is_plumbing

Clock = dict["Timeline", int]
"""A clock names a moment, by counting the launches of each timeline that precede it."""


class Launch(NamedTuple):
    """Describes one piece of work, and the user's line that asked for it."""

    timeline: Timeline
    number: int
    operator: str
    file: str
    line: int


class Timeline:
    """Stands for a stream, a communicator, or the host."""

    __slots__ = ("launches", "name", "remedy", "seen")

    def __init__(self, name: str, remedy: str | None = None) -> None:
        self.name = name
        self.remedy = remedy
        """This says how to wait for the timeline, unless that is done as for any stream."""
        self.launches = 0
        self.seen: Clock = {}

    def launch(self, operator: str) -> Launch:
        self.launches += 1
        frame = sys._getframe(1)
        while _is_library(frame.f_code.co_filename) and (caller := frame.f_back) is not None:
            frame = caller
        return Launch(self, self.launches, operator, frame.f_code.co_filename, frame.f_lineno)

    def now(self) -> Clock:
        return {**self.seen, self: self.launches}

    def wait_for(self, moment: Clock) -> None:
        for timeline, count in moment.items():
            if count > self.seen.get(timeline, 0):
                self.seen[timeline] = count

    def follows(self, launch: Launch) -> bool:
        """Whether work that is launched here from now on is sure to run after `launch`."""
        timeline, number = launch[:2]
        # What the host has waited for is over, so that precedes new work on every timeline.
        return (
            timeline is self
            or number <= HOST.seen.get(timeline, 0)
            or number <= self.seen.get(timeline, 0)
        )


HOST = Timeline("the host")
"""All threads share this timeline, since the ways in which they wait for each other are unseen."""


@functools.cache
def _is_library(file: str) -> bool:
    is_pythons = file.startswith(PYTHON) and "-packages" not in file
    return is_pythons or file.startswith((TORCH, "<eval_with_key")) or is_plumbing(file)
